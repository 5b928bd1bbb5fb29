using System.Diagnostics;
using System.Reflection;
using System.Reflection.Emit;

/// Measures, from the inside, the time that a profiler takes from a busy thread.
static class Gaps
{
    static long taken, longest, since = Stopwatch.GetTimestamp();

    /// Nanoseconds since the last call: lost to gaps, the longest gap, and in all.
    public static string Take()
    {
        long now = Stopwatch.GetTimestamp();
        return $"{Interlocked.Exchange(ref taken, 0)} {Interlocked.Exchange(ref longest, 0)} {now - Interlocked.Exchange(ref since, now)}";
    }

    static void Record(long gap)
    {
        Interlocked.Add(ref taken, gap);
        if (gap > Volatile.Read(ref longest)) Volatile.Write(ref longest, gap);
    }

    public static Action Measure(int parkedThreads)
    {
        Split.Park(parkedThreads);
        return ReadClock;
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void ReadClock()
    {
        long last = Stopwatch.GetTimestamp();
        for (int i = 0; i < 1_000_000; i++)
        {
            long now = Stopwatch.GetTimestamp();
            if (now - last > 1000) Record(now - last);
            last = now;
        }
    }

    /// Holds many compiled methods, and times first calls, which need the locks that a rundown holds.
    public static Action MeasureWithMethods(int count)
    {
        for (int done = 0; done < count; done += 1000) Array.ForEach(Emit(1000), method => method());
        var fresh = new Queue<Action>(Enumerable.Range(0, 10).SelectMany(_ => Emit(1000)));
        GC.Collect();
        return () =>
        {
            long start = Stopwatch.GetTimestamp();
            if (fresh.TryDequeue(out var method)) method();
            Record(Stopwatch.GetTimestamp() - start);
            Thread.Sleep(2);
        };
    }

    static Action[] Emit(int count)
    {
        var type = Generated.DefineType("Crowd");
        for (int i = 0; i < count; i++)
        {
            type.DefineMethod($"Method{i}", MethodAttributes.Public | MethodAttributes.Static).GetILGenerator().Emit(OpCodes.Ret);
        }
        return type.CreateType().GetMethods(BindingFlags.Public | BindingFlags.Static).Select(method => method.CreateDelegate<Action>()).ToArray();
    }
}
