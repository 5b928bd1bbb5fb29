namespace Orders;

static class Load
{
    /// Sends the same mix five times a second however slow the answers are, so that two recordings compare.
    public static void Run(string address)
    {
        var client = new HttpClient { BaseAddress = new Uri(address) };
        Task Round(int id) => Task.WhenAll(
            Enumerable.Range(0, 5).Select(_ => client.PostAsync("/checkout", null))
                .Concat(new[] { $"/orders/{id}", $"/orders/{id + 1}", $"/prices/{id}", $"/prices/{id + 1}", "/customers?key=hunter2" }.Select(client.GetAsync)));
        for (int id = 0; id < 10; id++) Round(id).Wait();
        Task.Run(async () =>
        {
            var timer = new PeriodicTimer(TimeSpan.FromMilliseconds(200));
            for (int id = 100; await timer.WaitForNextTickAsync(); id += 2) _ = Round(id);
        });
        Console.WriteLine("ready");
        Console.In.ReadToEnd();
    }
}
