using System.Runtime.InteropServices;

/// Targets that a profiler inside the process could harm. Each throws if it notices.
static unsafe class Stress
{
    const int SIGURG = 23, SIGPROF = 27;

    [DllImport("libc")] static extern int nanosleep(long* time, long* left);
    [DllImport("libc")] static extern int poll(void* descriptors, nuint count, int milliseconds);
    [DllImport("libc")] static extern void* signal(int number, delegate* unmanaged<int, void> handler);
    [DllImport("libc")] static extern int raise(int number);

    static int handled;
    static object kept, nothing;

    static void Check(bool isRight, string fault)
    {
        if (!isRight) throw new InvalidOperationException(fault);
    }

    static void Forever(Action work) => new Thread(() => { while (true) work(); }) { IsBackground = true }.Start();

    static void CatchFault()
    {
        try { nothing = nothing.ToString(); } catch (NullReferenceException) { }
    }

    [UnmanagedCallersOnly]
    static void OnSignal(int number) => handled++;

    /// Has handlers for the signals that profilers like, and makes calls that any signal would cut short.
    public static Action Signals(bool takesUrgent)
    {
        int[] numbers = takesUrgent ? new[] { SIGPROF, SIGURG } : new[] { SIGPROF };
        foreach (int number in numbers) signal(number, &OnSignal);
        return () =>
        {
            long* time = stackalloc long[] { 0, 100_000 };
            handled = 0;
            Shapes.Burn(1, 100_000);
            Check(nanosleep(time, null) == 0 && poll(null, 0, 1) == 0, "a system call was interrupted");
            foreach (int number in numbers) raise(number);
            Check(handled == numbers.Length, "a signal was lost, or was not ours");
            CatchFault();
        };
    }

    /// Spends its time where the runtime turns a fault into an exception, partly on its small stack for signals.
    public static void Faults()
    {
        for (int i = 0; i < 1000; i++) CatchFault();
    }

    /// Collects, compiles, throws and starts threads, all at once.
    public static Action Churn()
    {
        Forever(() =>
        {
            for (int i = 0; i < 1000; i++) kept = new byte[i];
            // Under Wine 8, the runtime that can free dynamic methods cannot be trusted to throw.
            if (!OperatingSystem.IsWindows()) CatchFault();
            var brief = new Thread(() => Shapes.Burn(1, 200_000));
            brief.Start();
            brief.Join();
        });
        return Generated.ReuseAddresses;
    }
}
