using System.Diagnostics;
using System.IO.Compression;
using System.Text.Json;
using System.Text.RegularExpressions;

namespace Invoices;

record Invoice(int Id, string Customer, string Email, decimal Total);

/// A nightly export that is slower than it should be. The profile shows why.
static class Export
{
    static List<Invoice> batch;

    static void Main()
    {
        var invoices = Enumerable.Range(0, 3000)
            .Select(id => new Invoice(id, $"Customer {id % 900}", $"customer.{id % 900}@example.com", id * 7 % 90))
            .ToList();
        int batches = 0;
        for (var clock = Stopwatch.StartNew(); clock.Elapsed.TotalSeconds < 3; batches++)
        {
            batch = invoices.FindAll(HasValidEmail);
            batch = RemoveDuplicates(batch);
            Compress(JsonSerializer.SerializeToUtf8Bytes(batch));
        }
        Console.WriteLine($"Exported {batches} batches of invoices.");
    }

    static bool HasValidEmail(Invoice invoice) => new Regex(@"^[\w.]+@\w+(\.\w+)+$").IsMatch(invoice.Email);

    static List<Invoice> RemoveDuplicates(List<Invoice> invoices)
    {
        var kept = new List<Invoice>();
        foreach (var invoice in invoices)
        {
            if (!kept.Any(other => other.Customer == invoice.Customer && other.Total == invoice.Total)) kept.Add(invoice);
        }
        return kept;
    }

    static void Compress(byte[] json)
    {
        using var zip = new GZipStream(Stream.Null, CompressionLevel.SmallestSize);
        zip.Write(json);
    }
}
