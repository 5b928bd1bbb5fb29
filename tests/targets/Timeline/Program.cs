/// Targets whose right timeline is known, by construction or by their own clocks.
///
/// Usage: Timeline [STEP...]. It runs those steps, or else the ones that are named on standard input.
static class Program
{
    static Action Step(string name) => name switch
    {
        "waits" => Waits.OfEveryKind,
        "hang" => Waits.Hang,
        "ping-pong" => Waits.PingPong,
        "compete" => Waits.CompeteForCpu,
        "freeze" => Waits.Freeze,
        "files" => Transfers.Files,
        "sockets" => Transfers.Sockets,
        "collections" => Runtime.Collections,
        "long-pause" => Runtime.LongPause,
        "exceptions" => Runtime.Exceptions,
        "storm" => Runtime.ExceptionStorm,
        "allocations" => Runtime.Allocations,
        "churn" => Runtime.Churn,
        "compile" => Runtime.CompileOne,
        "starve" => Runtime.StarvePool,
        "awaits" => () => Async.Awaits().Wait(),
        "queries" => () => Async.Queries().Wait(),
        "spans" => Async.Spans,
        _ => Costs.Step(name),
    };

    static void Main(string[] steps)
    {
        foreach (string name in steps) Step(name)();
        if (steps.Length == 0) Facts.Serve(Step);
    }
}
