using System.Diagnostics;

/// Targets whose right profile is known by construction.
///
/// Usage: Scenarios NAME [SECONDS [EXIT-CODE]]. It prints "ready" after one round, then repeats
/// the round for SECONDS, or until its standard input closes.
static class Program
{
    static volatile bool inputClosed;

    static Action Round(string name) => name switch
    {
        "split" => Split.Round,
        "uneven" => Split.UnevenRound,
        "parked" => Split.WithParkedThreads(500),
        "threads" => Split.OnNewThread,
        "child" => Split.InChildProcess,
        "syscalls" => Split.SystemCalls,
        "echo" => () => Console.Error.Write(Console.In.ReadToEnd()),
        "frameless" => Shapes.Frameless,
        "deep" => () => Shapes.Recurse(3000),
        "wide" => () => Shapes.RecurseWide(2100),
        "huge-frame" => Shapes.HugeFrame,
        "osr" => Shapes.OnStackReplacement,
        "handlers" => Shapes.Handlers,
        "stubs" => Shapes.Stubs,
        "libc" => Native.LibcLeaf,
        "callback" => Native.Callback,
        "signal" => Native.SignalFrame,
        "zlib" => Native.Zlib,
        "openssl" => Native.OpenSsl,
        "gc" => Native.Garbage,
        "names" => Names.Round,
        "precompiled" => Names.Precompiled,
        "inlining" => Lines.Inlining,
        "lines" => Lines.Round,
        "reuse" => Generated.ReuseAddresses,
        "generated" => Generated.Everything(),
        "replaced" => Generated.ReplacedFile(),
        "signals" => Stress.Signals(takesUrgent: false),
        "urgent-signals" => Stress.Signals(takesUrgent: true),
        "faults" => Stress.Faults,
        "churn" => Stress.Churn(),
        "gaps" => Gaps.Measure(parkedThreads: 200),
        "crowded" => Gaps.MeasureWithMethods(100_000),
        _ => throw new ArgumentException($"no scenario is called {name}"),
    };

    static int Main(string[] args)
    {
        Action round = Round(args[0]);
        double seconds = args.Length > 1 ? double.Parse(args[1]) : double.MaxValue;
        if (args.Length == 1) new Thread(ServeInput) { IsBackground = true }.Start();
        var clock = Stopwatch.StartNew();
        round();
        Console.WriteLine("ready");
        while (!inputClosed && clock.Elapsed.TotalSeconds < seconds) round();
        return args.Length > 2 ? int.Parse(args[2]) : 0;
    }

    static void ServeInput()
    {
        while (Console.ReadLine() != null) Console.WriteLine(Gaps.Take());
        inputClosed = true;
    }
}
