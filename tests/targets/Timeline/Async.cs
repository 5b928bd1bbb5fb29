using Microsoft.Data.StandIn;
using System.Threading.Channels;

static class Async
{
    static readonly TaskCompletionSource never = new();
    static readonly ActivitySource source = new("Shop");

    static async Task Fetch()
    {
        long start = Facts.Now;
        await Task.Delay(200);
        Facts.AddTimeSince("Fetch", start);
        Work.Burn(150);
    }

    /// A channel's awaits send no event of their own.
    static async Task Receive()
    {
        var channel = Channel.CreateUnbounded<int>();
        using var timer = new Timer(_ => channel.Writer.TryWrite(0), null, 100, 100);
        long start = Facts.Now;
        for (int i = 0; i < 3; i++) await channel.Reader.ReadAsync();
        Facts.AddTimeSince("Receive", start);
    }

    static async Task AwaitReply() => await never.Task;

    static async Task Checkout()
    {
        await Fetch();
        await AwaitReply();
    }

    public static async Task Awaits()
    {
        _ = Checkout();
        await Fetch();
        await Fetch();
        await Receive();
    }

    static async Task Timed(string name, Func<Task> query)
    {
        long start = Facts.Now;
        await query();
        Facts.AddTimeSince(name, start);
    }

    public static async Task Queries()
    {
        await Database.EfCoreOnNpgsql("SELECT 1", 1);
        await Database.SqlClient("SELECT 1", 1);
        await Task.WhenAll(
            Timed("SqlClient", () => Database.SqlClient("SELECT * FROM Users WHERE Password = 'hunter2'", 900)),
            Timed("Npgsql", () => Database.Npgsql("UPDATE stock SET count = 12345 WHERE id = @p1", 800)),
            Timed("EF Core", () => Database.EfCoreOnNpgsql("SELECT o.\"Id\" FROM \"Orders\" AS o WHERE o.\"Id\" = @p1", 700)));
        await Database.SqlClient("DROP TABLE Missing", 1, fails: true);
    }

    public static void Spans()
    {
        for (int i = 0; i < 3; i++)
        {
            using var span = source.StartActivity("PlaceOrder");
            long start = Facts.Now;
            Thread.Sleep(200);
            Facts.AddTimeSince("spans", start);
            Facts.Add("sampled", span?.Recorded == true ? 1 : 0);
        }
    }
}
