using System.Runtime.Loader;

static class Counts
{
    static long sink;

    static int Fibonacci(int n) => n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);

    [MethodImpl(AggressiveInlining)]
    static int Inlinable(int x) => x + 1;

    static void Fall(int depth)
    {
        if (depth == 0) throw new InvalidOperationException();
        try { Fall(depth - 1); } finally { sink++; }
    }

    static void AfterCatch() => sink++;

    static void Catch()
    {
        try { Fall(19); } catch (InvalidOperationException) { }
        AfterCatch();
    }

    static T Same<T>(T value) => value;

    sealed class Box<T>
    {
        static Box() => sink++;

        public Box(T value) => Value = value;

        public T Value { get; }
    }

    static IEnumerable<int> Numbers()
    {
        try { for (int i = 0; i < 50; i++) yield return Inlinable(i); } finally { sink++; }
    }

    static void Resumed() => sink++;

    static async Task Later()
    {
        for (int i = 0; i < 5; i++)
        {
            await Task.Yield();
            Resumed();
        }
    }

    static void OnThread() => Interlocked.Increment(ref sink);

    public static void All()
    {
        sink += Fibonacci(20);
        for (int i = 0; i < 3_000_000; i++) sink = Inlinable((int)sink);
        for (int i = 0; i < 7; i++) Catch();
        sink += Same(1) + Same(2L) + Same("three").Length + Same(new Version(4, 0)).Major;
        sink += new Box<int>(1).Value + new Box<string>("").Value.Length + new Box<string>("").Value.Length;
        for (int i = 0; i < 3; i++) sink += Numbers().Sum();
        for (int i = 0; i < 4; i++) Later().Wait();
        for (int i = 0; i < 11; i++) sink += Uri.EscapeDataString("a b").Length + Enumerable.Range(0, i).Reverse().Count();
        var threads = new[] { 100_000, 250_000 }.Select(calls => new Thread(() => { for (int i = 0; i < calls; i++) OnThread(); }) { Name = $"Worker {calls}" }).ToList();
        threads.ForEach(thread => thread.Start());
        threads.ForEach(thread => thread.Join());
    }

    static void Left(int depth) => Branch(depth);

    static void Right(int depth) => Branch(depth);

    /// Each call has a path of its own.
    public static void Branch(int depth)
    {
        if (depth <= 1) return;
        Left(depth - 1);
        Right(depth - 1);
    }

    public static void Unloadable() =>
        new AssemblyLoadContext("plugin", isCollectible: true).LoadFromAssemblyPath(Path.Combine(AppContext.BaseDirectory, "Plugin.dll"));

    [MethodImpl(NoInlining)]
    static void Block(ManualResetEventSlim entered)
    {
        entered.Set();
        while (true) Thread.Sleep(Timeout.Infinite);
    }

    public static void StartBlocked()
    {
        var entered = new ManualResetEventSlim();
        new Thread(() => Block(entered)) { IsBackground = true }.Start();
        entered.Wait();
        Thread.Sleep(300);
    }
}
