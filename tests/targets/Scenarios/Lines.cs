/// Time with a known split by line. Tests find the lines by their comments.
static class Lines
{
    static ulong sink = 1;

    [MethodImpl(NoInlining)]
    public static void Round()
    {
        sink = Shapes.Burn(sink, 300_000); // line: three quarters
        sink = Shapes.Burn(sink, 100_000); // line: one quarter
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    public static void Inlining()
    {
        sink = Outer(sink); // line: calls outer
    }

    [MethodImpl(AggressiveInlining)]
    static ulong Outer(ulong x)
    {
        x = Inner(x); // line: calls inner
        return x + 1;
    }

    [MethodImpl(AggressiveInlining)]
    static ulong Inner(ulong x)
    {
        for (int i = 0; i < 100_000; i++) x = ulong.MaxValue / (x | 3); // line: inner loop
        return x;
    }
}
