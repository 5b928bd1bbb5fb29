using Microsoft.Data.StandIn;

/// For the benchmark: each step repeats what causes one kind of event, and gives its nanoseconds.
static class Costs
{
    static readonly ActivitySource source = new("Shop");
    static readonly Lazy<Microsoft.Win32.SafeHandles.SafeFileHandle> file =
        new(() => File.OpenHandle(Path.GetTempFileName(), FileMode.Create, FileAccess.Write));

    static Action Each(int times, Action action) => () =>
    {
        long start = Facts.Now;
        for (int i = 0; i < times; i++) action();
        Facts.Add("nanoseconds", (Facts.Now - start) * 1e9 / Stopwatch.Frequency / times);
    };

    static async Task Call(Task task) => await task;

    public static Action Step(string name) => name switch
    {
        "cost-of-exception" => Each(10_000, () => Runtime.Try(() => throw new TimeoutException(), 1)),
        "cost-of-megabyte" => Each(1000, () =>
        {
            for (int i = 0; i < 10_000; i++) Runtime.Kept = new byte[76];
        }),
        "cost-of-await" => Each(20_000, () =>
        {
            var result = new TaskCompletionSource();
            _ = Call(result.Task);
            result.SetResult();
        }),
        "cost-of-command" => Each(20_000, () => Database.SqlClient("SELECT * FROM Orders WHERE Id = @id", 0).Wait()),
        "cost-of-span" => Each(20_000, () => source.StartActivity("PlaceOrder")?.Dispose()),
        "cost-of-write" => Each(200_000, () => RandomAccess.Write(file.Value, stackalloc byte[1], 0)),
        _ => throw new ArgumentException($"no step is called {name}"),
    };
}
