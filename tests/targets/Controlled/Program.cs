using System.Diagnostics;
using System.Text.Json;

/// Does exactly as it is told, so that what each snapshot should hold is known.
///
/// Usage: Controlled [STEP[:ARGUMENT]...]. With none it takes a line of steps at a time from standard input.
/// It answers with the result of the last step, as JSON.
static class Program
{
    static ProfilerRegion region;

    static object Run(string step, string argument)
    {
        int Number() => int.Parse(argument);
        switch (step)
        {
            case "first": Jobs.First(Number()); break;
            case "second": Jobs.Second(Number()); break;
            case "third": Jobs.Third(Number()); break;
            case "sleep": Jobs.Sleep(Number()); break;
            case "throw": Jobs.Throw(Number()); break;
            case "calls": Jobs.Calls(Number()); break;
            case "steady": Orders.Job.Steady(Number()); break;
            case "varied": Orders.Job.Varied(Number()); break;
            case "allocate": Orders.Job.Allocate(Number()); break;
            case "start": return Milliseconds(MeasureProfiler.StartCollectingData);
            case "stop": return Milliseconds(MeasureProfiler.StopCollectingData);
            case "drop": MeasureProfiler.DropData(); break;
            case "detach": MeasureProfiler.Detach(); break;
            case "save": return MeasureProfiler.SaveData(argument);
            case "time-save": return Milliseconds(() => MeasureProfiler.SaveData());
            case "copy": File.Copy(MeasureProfiler.SaveData(), argument); break;
            case "features": return MeasureProfiler.GetFeatures().ToString();
            case "begin": region = MeasureProfiler.Region(argument); break;
            case "end": Work.Start("other", region.Dispose).Join(); break;
            case "regions": return Milliseconds(() => { for (int i = Number(); i > 0; i--) MeasureProfiler.Region("brief").Dispose(); });
            case "time-calls": return Milliseconds(() => Jobs.Calls(Number()));
            case "self": return AttachToSelf(argument);
            case "child": Process.Start(Environment.ProcessPath, argument.Split(',')).WaitForExit(); break;
            case "park": Faults.Park(Number()); break;
            case "fork": Faults.Fork(); break;
            case "exec": Faults.Exec(); break;
            case "deep": Faults.Deep(Number()); break;
            case "variable": return Environment.GetEnvironmentVariable(argument);
            case "folder": return Environment.CurrentDirectory;
            case "echo": return argument;
            case "minute": for (int i = 0; i < 600; i++) Jobs.First(100); break;
            case "serve": Serve(); break;
            case "exit": Environment.Exit(Number()); break;
            default: throw new ArgumentException($"no step is called {step}");
        }
        return null;
    }

    static string AttachToSelf(string mode)
    {
        try
        {
            string program = Environment.GetEnvironmentVariable("CLRSCOPE"), folder = Environment.GetEnvironmentVariable("SCRATCH");
            SelfProfiler.Attach(new SelfProfilerOptions { Mode = mode, ProgramPath = program, Folder = Path.Combine(folder, "snapshots") });
            return null;
        }
        catch (InvalidOperationException error)
        {
            return error.Message;
        }
    }

    static double Milliseconds(Action action)
    {
        var watch = Stopwatch.StartNew();
        action();
        return watch.Elapsed.TotalMilliseconds;
    }

    static object Run(string step) => Run(step.Split(':')[0], step.Split(':', 2).ElementAtOrDefault(1));

    static void Answer(object result) => Console.WriteLine(result is null ? "null" : JsonSerializer.Serialize(result));

    static void Main(string[] steps)
    {
        foreach (object result in steps.Select(Run).Where(result => result is string)) Answer(result);
        if (steps.Length > 0) return;
        Console.WriteLine("ready");
        Serve();
    }

    static void Serve()
    {
        while (Console.ReadLine() is { } line) Answer(line.Split(' ').Select(Run).ToList().Last());
    }
}

static class Jobs
{
    static int count;

    [MethodImpl(NoInlining | NoOptimization)]
    public static void First(int milliseconds) => Work.Burn(milliseconds);

    [MethodImpl(NoInlining | NoOptimization)]
    public static void Second(int milliseconds) => Work.Burn(milliseconds);

    [MethodImpl(NoInlining | NoOptimization)]
    public static void Third(int milliseconds) => Work.Burn(milliseconds);

    [MethodImpl(NoInlining | NoOptimization)]
    public static void Sleep(int milliseconds) => Thread.Sleep(milliseconds);

    [MethodImpl(NoInlining)]
    public static void Throw(int times)
    {
        for (int i = 0; i < times; i++)
        {
            try { throw new FormatException(); } catch (FormatException) { }
        }
    }

    [MethodImpl(NoInlining)]
    static void Leaf() => count++;

    public static void Calls(int times)
    {
        for (int i = 0; i < times; i++) Leaf();
    }
}
