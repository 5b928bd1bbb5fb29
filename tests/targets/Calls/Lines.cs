static class Lines
{
    /// From 27 that is 111 steps: 70 halvings and 41 others.
    public static int Collatz(long n)
    {
        int steps = 0; // once
        while (n != 1) // test
        {
            if (n % 2 == 0) n /= 2; // choice
            else
                n = 3 * n + 1; // odd
            steps++;
        }
        Thread.Sleep(200); // slow
        return steps;
    }
}
