using System.Runtime.InteropServices;

/// What a process may do to a recorder that does not expect it.
static unsafe class Faults
{
    [DllImport("libc")] static extern int fork();
    [DllImport("libc")] static extern int waitpid(int pid, out int status, int options);
    [DllImport("libc")] static extern int execv(string path, string[] arguments);

    public static void Park(int threads)
    {
        var parked = new CountdownEvent(threads);
        void Wait()
        {
            parked.Signal();
            Thread.Sleep(Timeout.Infinite);
        }
        for (int i = 0; i < threads; i++) new Thread(Wait, 256 << 10) { IsBackground = true }.Start();
        parked.Wait();
    }

    /// The child has no other thread and shares our generated code, so it must compile nothing.
    [MethodImpl(AggressiveOptimization)]
    public static void Fork()
    {
        var exit = (delegate* unmanaged<int, void>)NativeLibrary.GetExport(NativeLibrary.Load("libc.so.6"), "_exit");
        int child = fork();
        if (child == 0) exit(0);
        if (waitpid(child, out int status, 0) != child || status != 0) throw new InvalidOperationException($"the child ended with {status}");
    }

    /// Starts over as the same program, whose first line is the answer.
    public static void Exec()
    {
        string[] arguments = { Environment.ProcessPath, typeof(Faults).Assembly.Location, "echo:again", "serve", null };
        execv(arguments[0], arguments);
    }

    /// Burns under a large stack that keeps changing, so that each sample is large.
    [MethodImpl(NoInlining)]
    public static void Deep(int milliseconds)
    {
        Span<byte> frame = stackalloc byte[100_000];
        for (int left = milliseconds; left > 0; left--)
        {
            frame.Fill((byte)left);
            Work.Burn(1);
        }
    }
}
