using System.Collections.Concurrent;
using System.Diagnostics;
using System.Globalization;

/// What a target measured of itself, for a test to compare the profile with. Times are in milliseconds.
static class Facts
{
    static readonly ConcurrentDictionary<string, double> values = new();

    public static void Add(string name, double value) => values.AddOrUpdate(name, value, (_, sum) => sum + value);

    public static long Now => Stopwatch.GetTimestamp();

    public static void AddTimeSince(string name, long start) => Add(name, (Now - start) * 1e3 / Stopwatch.Frequency);

    /// Prints "ready", then runs each step that is named on standard input, and answers with its facts as JSON.
    public static void Serve(Func<string, Action> step)
    {
        Console.WriteLine("ready");
        while (Console.ReadLine() is string name)
        {
            values.Clear();
            step(name)();
            var pairs = values.Select(pair => string.Format(CultureInfo.InvariantCulture, "\"{0}\": {1}", pair.Key, pair.Value));
            Console.WriteLine($"{{{string.Join(", ", pairs)}}}");
        }
    }
}
