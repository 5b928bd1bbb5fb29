using System.Diagnostics;

/// CPU time shared 60:30:10. The loops wait on division, so their speed hardly depends on the tier.
static class Split
{
    static int unit = 100_000;
    static ulong sink = 1;

    public static void Round() => sink = Ten(Thirty(Sixty(sink)));

    static readonly Random random = new(1);

    /// Rounds of one length can keep in step with the kernel's tick.
    public static void UnevenRound()
    {
        unit = random.Next(50_000, 150_000);
        Round();
    }

    [MethodImpl(NoInlining)]
    static ulong Sixty(ulong x)
    {
        for (int i = 0; i < 6 * unit; i++) x = ulong.MaxValue / (x | 3);
        return x;
    }

    [MethodImpl(NoInlining)]
    static ulong Thirty(ulong x)
    {
        for (int i = 0; i < 3 * unit; i++) x = ulong.MaxValue / (x | 3);
        return x;
    }

    [MethodImpl(NoInlining)]
    static ulong Ten(ulong x)
    {
        for (int i = 0; i < unit; i++) x = ulong.MaxValue / (x | 3);
        return x;
    }

    public static void Park(int threads)
    {
        using var started = new CountdownEvent(threads);
        for (int i = 0; i < threads; i++)
        {
            new Thread(() => { started.Signal(); Thread.Sleep(Timeout.Infinite); }) { IsBackground = true, Name = "Parked" }.Start();
        }
        started.Wait();
    }

    public static Action WithParkedThreads(int threads)
    {
        Park(threads);
        return Round;
    }

    public static void OnNewThread()
    {
        var thread = new Thread(() => { for (int i = 0; i < 10; i++) Round(); }) { Name = "Brief" };
        thread.Start();
        thread.Join();
    }

    public static void InChildProcess()
    {
        using var child = Process.Start(Environment.ProcessPath, new[] { typeof(Split).Assembly.Location, "split", "1" });
        child.WaitForExit();
    }

    static readonly byte[] buffer = new byte[1 << 20];

    public static void SystemCalls()
    {
        using var random = File.OpenHandle("/dev/urandom");
        RandomAccess.Read(random, buffer, 0);
        Round();
    }
}
