namespace Orders;

/// Fixed amounts of work, whose time varies from run to run as any program's does.
static class Job
{
    static ulong state = 1;
    static byte[] kept;

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Mix()
    {
        ulong mixed = state;
        for (int i = 0; i < 500_000; i++) mixed = (mixed ^ mixed >> 7) * 0x9E3779B97F4A7C15;
        state = mixed;
    }

    [MethodImpl(NoInlining | NoOptimization)]
    public static void Steady(int rounds)
    {
        for (int i = 0; i < rounds; i++) Mix();
    }

    [MethodImpl(NoInlining | NoOptimization)]
    public static void Varied(int rounds)
    {
        for (int i = 0; i < rounds; i++) Mix();
    }

    [MethodImpl(NoInlining | NoOptimization)]
    public static void Allocate(int megabytes)
    {
        for (int i = 0; i < megabytes * 1000; i++) kept = new byte[976];
    }
}
