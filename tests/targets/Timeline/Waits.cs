using System.Collections.Concurrent;
using System.Net.Sockets;

static class Waits
{
    static readonly object gate = new(), otherGate = new();

    [MethodImpl(NoInlining)]
    static void Timed(string name, Action wait)
    {
        long start = Facts.Now;
        wait();
        Facts.AddTimeSince(name, start);
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Nap()
    {
        for (int i = 0; i < 20; i++) Thread.Sleep(25);
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void Enter()
    {
        lock (gate) { }
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void AwaitPulse()
    {
        lock (otherGate) Monitor.Wait(otherGate, 500);
    }

    public static void OfEveryKind()
    {
        var (client, server) = Transfers.Connect(out _);
        var (held, result) = (new ManualResetEventSlim(), new TaskCompletionSource());
        var holder = Work.Start("Holder", () =>
        {
            lock (gate)
            {
                held.Set();
                Thread.Sleep(800);
            }
            result.SetResult();
            server.Send(new byte[1]);
            // Stays, so that the threads which it woke can name it.
            Thread.Sleep(50);
        });
        held.Wait();
        var threads = new[]
        {
            holder,
            Work.Start("Sleeper", () => Timed("sleep", Nap)),
            Work.Start("Contender", () => Timed("lock", Enter)),
            Work.Start("Blocker", () => Timed("task", result.Task.Wait)),
            Work.Start("Pulsed", () => Timed("pulse", AwaitPulse)),
            Work.Start("Joiner", () => Timed("join", holder.Join)),
            Work.Start("Receiver", () => Timed("socket", () => client.Receive(new byte[1]))),
            Work.Start("Burner", () => Timed("burner", () => Work.Burn(300))),
        };
        foreach (var thread in threads) thread.Join();
    }

    [MethodImpl(NoInlining)]
    static void LockBoth(object first, object second, Barrier barrier)
    {
        lock (first)
        {
            barrier.SignalAndWait();
            lock (second) { }
        }
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void SleepForever()
    {
        while (true) Thread.Sleep(Timeout.Infinite);
    }

    public static void Hang()
    {
        var barrier = new Barrier(2);
        var threads = new[]
        {
            Work.Start("Left", () => LockBoth(gate, otherGate, barrier)),
            Work.Start("Right", () => LockBoth(otherGate, gate, barrier)),
            Work.Start("Forever", SleepForever),
        };
        Task.Run(() => { }).Wait();
        SpinWait.SpinUntil(() => Monitor.LockContentionCount >= 2 && threads.All(thread => thread.ThreadState.HasFlag(System.Threading.ThreadState.WaitSleepJoin)));
    }

    [MethodImpl(NoInlining)]
    static void Answer(Socket socket, int rounds, double work)
    {
        var message = new byte[1];
        for (int i = 0; i < rounds; i++)
        {
            socket.Receive(message);
            Work.Burn(work);
            socket.Send(message);
        }
    }

    /// Every wait is far below a millisecond.
    public static void PingPong()
    {
        var (client, server) = Transfers.Connect(out _);
        client.Send(new byte[1]);
        var ping = Work.Start("Ping", () => Timed("Ping", () => Answer(client, 5000, 0.05)));
        var pong = Work.Start("Pong", () => Timed("Pong", () => Answer(server, 5000, 0.15)));
        ping.Join();
        pong.Join();
    }

    [System.Runtime.InteropServices.DllImport("libc")]
    static extern int sched_setaffinity(int thread, nint size, ref ulong mask);

    [System.Runtime.InteropServices.DllImport("libc")]
    static extern int sched_getcpu();

    /// Three threads share one CPU, so each is ready for as long as it does not run.
    public static void CompeteForCpu()
    {
        ulong mask = 1ul << sched_getcpu();
        var compete = () => Timed("rivals", () =>
        {
            sched_setaffinity(0, sizeof(ulong), ref mask);
            Work.Burn(400);
        });
        foreach (var thread in Enumerable.Range(0, 3).Select(_ => Work.Start("Rival", new(compete))).ToList()) thread.Join();
    }

    [MethodImpl(NoInlining)]
    static void OnSave() => Timed("freeze", () => Thread.Sleep(600));

    static void Pump(BlockingCollection<Action> queue)
    {
        foreach (var handler in queue.GetConsumingEnumerable()) handler();
    }

    /// The main thread and one called UI each serve a queue, and each gets one slow handler.
    public static void Freeze()
    {
        BlockingCollection<Action> main = new(), other = new();
        var ui = Work.Start("UI", () => Pump(other));
        Work.Start("Input", () =>
        {
            foreach (var handler in new Action[] { () => { }, () => Thread.Sleep(20), OnSave, () => { } })
            {
                Thread.Sleep(150);
                var handled = new CountdownEvent(2);
                foreach (var queue in new[] { main, other }) queue.Add(() => { handler(); handled.Signal(); });
                handled.Wait();
            }
            main.CompleteAdding();
            other.CompleteAdding();
        });
        Pump(main);
        ui.Join();
    }
}
