using System.Text.RegularExpressions;

namespace Shop;

record Order(int Id, string Customer, string Email, decimal Total);

record CustomerSummary(string Customer, int Orders, decimal Total);

/// A small orders API. It prints "ready ADDRESS" once it listens on a free loopback port.
static class Program
{
    static void Main()
    {
        var builder = WebApplication.CreateBuilder();
        builder.Logging.ClearProviders();
        var app = builder.Build();
        app.Urls.Add("http://127.0.0.1:0");
        app.MapGet("/orders", OrderService.TopCustomers);
        app.MapGet("/ping", () => "pong");
        app.MapGet("/slow", OrderService.Stall);
        app.Start();
        Console.WriteLine($"ready {app.Urls.First()}");
        Console.In.ReadToEnd();
    }
}

static class OrderService
{
    static readonly Regex email = new(@"^[\w.]+@\w+(\.\w+)+$");
    static readonly Order[] orders = Enumerable.Range(0, 100)
        .Select(id => new Order(id, $"Customer {id % 23}", $"customer.{id % 23}@example.com", id * 7 % 90))
        .ToArray();

    [System.Runtime.CompilerServices.MethodImpl(System.Runtime.CompilerServices.MethodImplOptions.NoInlining)]
    public static void Stall(int ms) => Thread.Sleep(ms);

    public static List<CustomerSummary> TopCustomers() => Summarise(ValidOrders());

    static List<Order> ValidOrders() => orders.Where(order => email.IsMatch(order.Email)).ToList();

    static List<CustomerSummary> Summarise(List<Order> valid) => valid
        .GroupBy(order => order.Customer)
        .Select(group => new CustomerSummary(group.Key, group.Count(), group.Sum(order => order.Total)))
        .OrderByDescending(summary => summary.Total)
        .ToList();
}
