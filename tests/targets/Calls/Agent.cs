/// What `native/agent.c` changes: each answers 1 by itself, and 2 once that has rewritten it.
static class Agent
{
    static int AtJit() => 1;

    /// The agent asks for the next method to be compiled again when this one is first compiled.
    [MethodImpl(NoInlining)]
    static void Trigger() { }

    [MethodImpl(NoInlining)]
    static int ByRejit() => 1;

    static int Untouched() => 1;

    public static string Answers()
    {
        int before = 0;
        for (int i = 0; i < 5; i++) before += ByRejit();
        Trigger();
        try { throw new InvalidOperationException(); } catch (InvalidOperationException) { }
        return $"{before} {AtJit()} {ByRejit()} {Untouched()}";
    }

    public static void Round() => Facts.Add("answers", double.Parse(Answers().Replace(" ", "")));
}
