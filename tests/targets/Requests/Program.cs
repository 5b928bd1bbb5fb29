using Microsoft.Data.StandIn;

/// A service that sends itself overlapping requests, whose costs are known. Any line on standard input starts a round.
static class Program
{
    const int Each = 6;
    static readonly HttpClient client = new();

    [MethodImpl(NoInlining)]
    static void Price() => Work.Burn(30);

    [MethodImpl(NoInlining)]
    static void Render() => Work.Burn(20);

    [MethodImpl(NoInlining)]
    static void Housekeep() => Work.Burn(20);

    static async Task<int> GetOrder(int id)
    {
        Price();
        await Database.SqlClient($"SELECT * FROM Orders WHERE Id = {id}", 50);
        await client.GetAsync("/stock?key=hunter2");
        await Task.Run(Price);
        await Task.Yield();
        Price();
        return id;
    }

    static async Task<IResult> GetReport(string name)
    {
        await Task.Delay(30);
        Render();
        await Task.WhenAll(Task.Run(Render), Task.Delay(40));
        Render();
        return Results.NotFound(name);
    }

    static void Round()
    {
        var work = Enumerable.Range(1, Each).SelectMany(id => new Task[]
        {
            client.GetAsync($"/orders/{id}?token=hunter2"),
            client.GetAsync($"/reports/r{id}"),
            Task.Delay(20 * id).ContinueWith(_ => Housekeep()),
        });
        var failing = new HttpRequestMessage(HttpMethod.Post, "/fail");
        failing.Headers.Add("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00");
        Task.WaitAll(work.Append(client.SendAsync(failing)).ToArray());
        // A client has its answer a moment before the server is done.
        SpinWait.SpinUntil(() => Volatile.Read(ref open) == 0);
    }

    static int open;

    static void Main()
    {
        var builder = WebApplication.CreateBuilder();
        // As in most services, a logger makes the server give each request an activity.
        builder.Logging.ClearProviders().AddConsole().SetMinimumLevel(LogLevel.Critical);
        var app = builder.Build();
        app.Urls.Add("http://127.0.0.1:0");
        app.Use((context, next) =>
        {
            long start = Facts.Now;
            Interlocked.Increment(ref open);
            context.Response.OnCompleted(() =>
            {
                Facts.AddTimeSince(context.Request.Path.Value.Split('/')[1], start);
                Interlocked.Decrement(ref open);
                return Task.CompletedTask;
            });
            return next(context);
        });
        app.MapGet("/orders/{id}", GetOrder);
        app.MapGet("/reports/{name}", GetReport);
        app.MapGet("/stock", () => 1);
        app.MapPost("/fail", int () => throw new InvalidOperationException("hunter2"));
        app.Start();
        client.BaseAddress = new Uri(app.Urls.First());
        Round();
        Facts.Serve(_ => Round);
    }
}
