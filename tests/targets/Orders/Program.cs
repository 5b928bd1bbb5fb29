namespace Orders;

/// An orders API that is slow for planted reasons. docs/walkthrough.md finds them.
///
/// Usage: Orders [--fixed] serves, and prints "ready ADDRESS". Orders --load ADDRESS sends it requests.
static class Program
{
    static void Main(string[] args)
    {
        if (args.FirstOrDefault() == "--load") Load.Run(args[1]);
        else Serve(isFixed: args.Contains("--fixed"));
    }

    static void Serve(bool isFixed)
    {
        // Keeps the pool's size from hiding one cause behind another.
        ThreadPool.SetMinThreads(32, 32);
        var builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders().AddConsole().SetMinimumLevel(LogLevel.Error);
        var app = builder.Build();
        var shop = new Shop(isFixed);
        app.Urls.Add("http://127.0.0.1:0");
        app.MapGet("/orders/{id}", shop.GetOrder);
        app.MapGet("/customers", shop.FindCustomers);
        app.MapGet("/prices/{id}", shop.GetPrice);
        app.MapPost("/checkout", shop.Checkout);
        app.Start();
        Console.WriteLine($"ready {app.Urls.First()}");
        app.WaitForShutdown();
    }
}
