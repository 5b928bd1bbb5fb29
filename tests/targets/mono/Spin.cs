using System;
using System.Runtime.CompilerServices;

/// For Mono: two methods that share the CPU 3:1, for the number of seconds given.
static class Spin
{
    static ulong sink = 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static ulong Burn(ulong x, int steps)
    {
        for (int i = 0; i < steps; i++) x = ulong.MaxValue / (x | 3);
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Heavy() { sink = Burn(sink, 300000); }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Light() { sink = Burn(sink, 100000); }

    static void Main(string[] args)
    {
        int end = Environment.TickCount + int.Parse(args[0]) * 1000;
        Console.WriteLine("ready");
        while (Environment.TickCount - end < 0)
        {
            Heavy();
            Light();
        }
    }
}
