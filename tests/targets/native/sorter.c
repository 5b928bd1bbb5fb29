// A native target with no frame pointers. Its time is in a callback of qsort and in memchr, on
// the main thread and on a second one, and in a signal handler.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

static volatile unsigned long sink = 1;
static char zeros[1 << 18];

KEEP static void burn(int steps)
{
	for (int i = 0; i < steps; i++)
		sink = -1ul / (sink | 3);
}

KEEP static int compare(const void *left, const void *right)
{
	burn(50);
	return *(const int *)left - *(const int *)right;
}

KEEP static void on_signal(int number)
{
	burn(30000);
	sink += number;
}

KEEP static void work(void)
{
	int items[500] = { 0 };
	qsort(items, 500, sizeof(int), compare);
	for (int i = 0; i < 20; i++)
		sink += (unsigned long)memchr(zeros, 1 + sink % 2, sizeof(zeros));
	sink += raise(SIGUSR1);
}

KEEP static void *worker(void *unused)
{
	while (sink || !unused)
		work();
	return 0;
}

int main(void)
{
	pthread_t thread;
	signal(SIGUSR1, on_signal);
	pthread_create(&thread, 0, worker, 0);
	puts("ready");
	fflush(stdout);
	return worker(0) != 0;
}
