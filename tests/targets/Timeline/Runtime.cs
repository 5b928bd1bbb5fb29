static class Runtime
{
    sealed class Node { public Node Next; }
    sealed class Small { public long A = 1; }
    sealed class Large { public decimal A = 1, B = 2, C = 3, D = 4, E = 5; }

    static volatile bool isCollecting;
    public static object Kept;

    static double PausedMilliseconds => ((TimeSpan?)typeof(GC).GetMethod("GetTotalPauseDuration")?.Invoke(null, null))?.TotalMilliseconds ?? 0;

    /// Only a collection that really ran in the background has a second pause.
    static bool HasRunInBackground => GC.GetGCMemoryInfo(GCKind.Background).PauseDurations[1] > TimeSpan.Zero;

    [MethodImpl(NoInlining)]
    static void StandBy()
    {
        isCollecting = true;
        while (isCollecting) { }
    }

    /// Keeps more and more alive, until collecting it takes a while.
    public static void LongPause()
    {
        var kept = new LinkedList<int>();
        for (var clock = System.Diagnostics.Stopwatch.StartNew(); clock.ElapsedMilliseconds < 200;)
        {
            for (int i = 0; i < 2_000_000; i++) kept.AddLast(i);
            clock.Restart();
            GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
        }
        GC.KeepAlive(kept);
    }

    public static void Collections()
    {
        var counts = new[] { 0, 1, 2 }.Select(GC.CollectionCount).ToArray();
        double paused = PausedMilliseconds;
        Node list = null;
        for (int i = 0; i < 2_000_000; i++) list = new Node { Next = list };
        var bystander = Work.Start("Bystander", StandBy);
        SpinWait.SpinUntil(() => isCollecting);
        for (int i = 0; i < 4; i++) GC.Collect(2, GCCollectionMode.Forced, blocking: true);
        GC.Collect(0);
        isCollecting = false;
        bystander.Join();
        // The runtime may do one of these in the foreground. A blocking collection waits for one that it does not.
        do
        {
            GC.Collect(2, GCCollectionMode.Forced, blocking: false);
            GC.Collect();
        } while (!HasRunInBackground);
        Facts.Add("all", GC.CollectionCount(0) - counts[0]);
        Facts.Add("full", GC.CollectionCount(2) - counts[2]);
        Facts.Add("paused", PausedMilliseconds - paused);
        Facts.Add("heap", GC.GetGCMemoryInfo().HeapSizeBytes);
        GC.KeepAlive(list);
    }

    [MethodImpl(NoInlining)]
    static void Parse() => throw new FormatException("the password is hunter2");

    [MethodImpl(NoInlining)]
    static void Connect() => throw new TimeoutException();

    public static void Try(Action action, int times)
    {
        for (int i = 0; i < times; i++)
        {
            try { action(); } catch (SystemException) { }
        }
    }

    public static void Exceptions()
    {
        Try(Parse, 700);
        Try(Connect, 300);
    }

    [MethodImpl(NoInlining)]
    static void Throw(Exception exception)
    {
        try { throw exception; } catch (TimeoutException) { }
    }

    public static void ExceptionStorm()
    {
        long start = Facts.Now;
        Parallel.For(0, 100, _ =>
        {
            for (int i = 0; i < 10_000; i++) Throw(new TimeoutException());
        });
        Facts.AddTimeSince("storm", start);
        Collections();
    }

    [MethodImpl(NoInlining)]
    static void Allocate(string name, int times, Func<object> make)
    {
        long before = GC.GetAllocatedBytesForCurrentThread();
        for (int i = 0; i < times; i++) Kept = make();
        Facts.Add(name, GC.GetAllocatedBytesForCurrentThread() - before);
    }

    public static void Allocations()
    {
        for (int round = 0; round < 100; round++)
        {
            Allocate("Small", 300_000, () => new Small());
            Allocate("Large", 60_000, () => new Large());
            Allocate("Byte[]", 30, () => new byte[200_000]);
        }
    }

    /// Each object lives long enough to be promoted.
    public static void Churn()
    {
        var cache = new Node[2_000_000];
        for (int i = 0; i < 20_000_000; i++) cache[i * 7919L % cache.Length] = new Node();
    }

    [MethodImpl(NoInlining)]
    static void NeverRunBefore() => Kept = null;

    public static void CompileOne() => NeverRunBefore();

    /// Sleeps hold every thread of the pool while more work waits.
    public static void StarvePool()
    {
        var done = new ManualResetEvent(false);
        int wanted = Math.Max(ThreadPool.ThreadCount, Environment.ProcessorCount) + 3;
        var items = Enumerable.Range(0, wanted + 100).Select(_ => Task.Run(() => done.WaitOne())).ToArray();
        long start = Facts.Now;
        // The counters come once a second.
        while (ThreadPool.ThreadCount < wanted || Facts.Now - start < 2.5 * Stopwatch.Frequency) Thread.Sleep(20);
        Facts.Add("threads", ThreadPool.ThreadCount);
        done.Set();
        Task.WaitAll(items);
    }
}
