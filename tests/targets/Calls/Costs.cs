/// Work whose time is known, for checking that the probes' own is taken out.
static class Costs
{
    const int Unit = 40_000;
    static ulong sink = 1;
    static readonly int divisionsInCall = int.Parse(Environment.GetEnvironmentVariable("DIVISIONS_IN_CALL") ?? "4");

    /// Each division waits for the one before, so all take the same time.
    [MethodImpl(NoInlining | AggressiveOptimization)]
    static ulong Divide(ulong x, int times)
    {
        for (int i = 0; i < times; i++) x = ulong.MaxValue / (x | 3);
        return x;
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static ulong Sixty(ulong x) => Divide(x, 6 * Unit);

    /// Made of many tiny calls.
    [MethodImpl(NoInlining | AggressiveOptimization)]
    static ulong Thirty(ulong x, int each)
    {
        for (int i = 0; i < 3 * Unit; i += each) x = Divide(x, each);
        return x;
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static ulong Ten(ulong x) => Divide(x, Unit);

    public static void Split()
    {
        for (int i = 0; i < 800; i++) sink = Ten(Thirty(Sixty(sink), divisionsInCall));
    }

    static int Fibonacci(int n) => n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);

    /// The fastest of many short runs, in nanoseconds for each of `count`.
    static double Fastest(int count, Action work) => Enumerable.Range(0, 600).Min(_ =>
    {
        long start = Facts.Now;
        work();
        return (Facts.Now - start) * 1e9 / System.Diagnostics.Stopwatch.Frequency / count;
    });

    public static void Tiny(int threads)
    {
        var runs = Enumerable.Range(0, threads).Select(_ => Task.Factory.StartNew(() => Fastest(21_891, () => Fibonacci(20)), TaskCreationOptions.LongRunning));
        Facts.Add("ns", runs.ToArray().Average(run => run.Result));
    }

    public static void Clock() => Facts.Add("ns", Fastest(20_000, () => { for (int i = 0; i < 20_000; i++) System.Diagnostics.Stopwatch.GetTimestamp(); }));
}
