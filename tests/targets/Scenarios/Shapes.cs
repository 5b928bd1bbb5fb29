/// Frames that a frame-pointer walk gets wrong. AggressiveOptimization gives the final code at once.
static class Shapes
{
    const MethodImplOptions Final = NoInlining | AggressiveOptimization;
    static ulong sink = 1;

    [MethodImpl(Final)]
    public static ulong Burn(ulong x, int steps = 100_000)
    {
        for (int i = 0; i < steps; i++) x = ulong.MaxValue / (x | 3);
        return x;
    }

    [MethodImpl(Final)]
    public static void Frameless()
    {
        for (int i = 0; i < 10; i++) sink = FramelessMiddle(sink);
        for (int i = 0; i < 500_000; i++) sink = FramelessLeaf(sink);
        for (int i = 0; i < 500_000; i++) sink = AllProlog(sink);
    }

    [MethodImpl(Final)]
    static ulong FramelessMiddle(ulong x) => Burn(x) + x;

    [MethodImpl(Final)]
    static ulong FramelessLeaf(ulong x) => ulong.MaxValue / (x | 3);

    /// Two calls force a frame, and little else is done, so most samples are in its prolog or epilog.
    [MethodImpl(Final)]
    static ulong AllProlog(ulong x) => Same(x) + Same(x + 1) + x;

    [MethodImpl(Final)]
    static ulong Same(ulong x) => x;

    [MethodImpl(Final)]
    public static ulong Recurse(int depth) => depth == 1 ? Burn(sink, 2_000_000) : Recurse(depth - 1) + 1;

    /// A kilobyte a frame, so the stack is far larger than the recorder copies whole.
    [MethodImpl(Final), SkipLocalsInit]
    public static ulong RecurseWide(int depth)
    {
        Span<byte> padding = stackalloc byte[1024];
        padding[depth % 1024] = 1;
        return (depth == 1 ? Burn(sink, 2_000_000) : RecurseWide(depth - 1)) + padding[depth % 1024];
    }

    [MethodImpl(Final)]
    public static void HugeFrame() => sink = AboveHugeFrame(sink) + 1;

    [MethodImpl(Final)]
    static ulong AboveHugeFrame(ulong x) => WithHugeFrame(x) + x;

    [MethodImpl(Final), SkipLocalsInit]
    static ulong WithHugeFrame(ulong x)
    {
        Span<byte> padding = stackalloc byte[2_000_000];
        padding[0] = 1;
        return FramelessMiddle(x) + padding[0];
    }

    static bool warm;

    /// The second call never returns, so only on-stack replacement can optimise it.
    [MethodImpl(NoInlining)]
    public static void OnStackReplacement()
    {
        for (long i = 0; warm && i < 20_000_000_000; i++) sink = ulong.MaxValue / (sink | 3);
        warm = true;
    }

    [MethodImpl(Final)]
    public static void Handlers()
    {
        try
        {
            try { Throw(); }
            finally { sink = InFinally(sink); }
        }
        catch (InvalidOperationException) when (InFilter(sink) != 0) { sink = InCatch(sink); }
    }

    [MethodImpl(Final)]
    static void Throw() => throw new InvalidOperationException();

    [MethodImpl(Final)]
    static ulong InFinally(ulong x) => Burn(x) + 1;

    [MethodImpl(Final)]
    static ulong InFilter(ulong x) => Burn(x) | 1;

    [MethodImpl(Final)]
    static ulong InCatch(ulong x) => Burn(x) + 1;

    interface IShape { int Sides(); }
    sealed class Triangle : IShape { public int Sides() => 3; }
    sealed class Square : IShape { public int Sides() => 4; }
    sealed class Holder { public object Value; }

    static readonly IShape[] shapes = { new Triangle(), new Square() };
    static readonly Holder holder = new();

    /// Interface dispatch stubs and the write barrier.
    [MethodImpl(Final)]
    public static void Stubs()
    {
        for (int i = 0; i < 1_000_000; i++)
        {
            sink += (ulong)shapes[i & 1].Sides();
            holder.Value = shapes[i & 1];
        }
    }
}
