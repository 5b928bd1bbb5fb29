using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

static class Work
{
    const int ThreadCpuClock = 3, ThisThread = -2;
    static long sink;

    [DllImport("libc")]
    static extern unsafe int clock_gettime(int clock, long* time);

    [DllImport("kernel32")]
    static extern int GetThreadTimes(nint thread, out long created, out long exited, out long kernel, out long user);

    static unsafe double CpuMilliseconds()
    {
        if (OperatingSystem.IsWindows())
        {
            GetThreadTimes(ThisThread, out _, out _, out long kernel, out long user);
            return (kernel + user) / 1e4;
        }
        long* time = stackalloc long[2];
        clock_gettime(ThreadCpuClock, time);
        return time[0] * 1e3 + time[1] / 1e6;
    }

    /// Uses this much CPU time, however busy the machine is.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Burn(double milliseconds)
    {
        for (double end = CpuMilliseconds() + milliseconds; CpuMilliseconds() < end;)
        {
            for (int i = 0; i < 20_000; i++) sink = sink * 31 + i;
        }
    }

    public static Thread Start(string name, ThreadStart work)
    {
        var thread = new Thread(work) { Name = name, IsBackground = true };
        thread.Start();
        return thread;
    }
}
