/// Targets whose calls are known by construction.
///
/// Usage: Calls [STEP...]. It runs those steps and prints what they work out, or else serves steps from standard input.
static class Program
{
    static Action Step(string name) => name switch
    {
        "counts" => Counts.All,
        "shapes" => () => Console.WriteLine(Shapes.All()),
        "lines" => () => Lines.Collatz(27),
        "split" => Costs.Split,
        "tiny" => () => Costs.Tiny(1),
        "tiny-on-two" => () => Costs.Tiny(2),
        "clock" => Costs.Clock,
        "paths" => () => Counts.Branch(21),
        "unloadable" => Counts.Unloadable,
        "blocked" => Counts.StartBlocked,
        "agent" => Agent.Round,
        "answers" => () => Console.WriteLine(Agent.Answers()),
        _ => throw new ArgumentException($"no step is called {name}"),
    };

    static void Main(string[] steps)
    {
        foreach (string name in steps) Step(name)();
        if (steps.Length == 0) Facts.Serve(Step);
    }
}
