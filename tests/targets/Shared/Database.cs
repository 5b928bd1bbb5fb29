using System.Diagnostics;
using System.Text.RegularExpressions;

// Here it counts as a library, as the real ones do.
namespace Microsoft.Data.StandIn;

/// Stand-ins for SqlClient, Npgsql and EF Core. They emit the events and activities that those do, and only wait.
static class Database
{
    static readonly DiagnosticListener sqlClient = new("SqlClientDiagnosticListener");
    static readonly DiagnosticListener efCore = new("Microsoft.EntityFrameworkCore");
    static readonly ActivitySource npgsql = new("Npgsql");

    record Command(string CommandText);

    public static async Task SqlClient(string text, int milliseconds, bool fails = false)
    {
        const string Events = "Microsoft.Data.SqlClient.WriteCommand";
        var payload = new { OperationId = Guid.NewGuid(), Operation = "ExecuteReader", Command = new Command(text) };
        if (sqlClient.IsEnabled(Events + "Before")) sqlClient.Write(Events + "Before", payload);
        await Task.Delay(milliseconds);
        string ending = Events + (fails ? "Error" : "After");
        if (sqlClient.IsEnabled(ending)) sqlClient.Write(ending, payload);
    }

    public static async Task Npgsql(string text, int milliseconds)
    {
        using var span = npgsql.StartActivity("shop", ActivityKind.Client);
        if (span is { IsAllDataRequested: true })
        {
            span.SetTag("db.system", "postgresql");
            span.SetTag("db.connection_string", "Host=db;Password=hunter2");
            span.SetTag("db.statement", Regex.Replace(text, @"@p(\d)", "$$$1"));
            span.SetTag("db.user", "hunter2");
        }
        await Task.Delay(milliseconds);
    }

    public static async Task EfCoreOnNpgsql(string text, int milliseconds)
    {
        const string Events = "Microsoft.EntityFrameworkCore.Database.Command.Command";
        var payload = new { CommandId = Guid.NewGuid(), Command = new Command(text) };
        if (efCore.IsEnabled(Events + "Executing")) efCore.Write(Events + "Executing", payload);
        await Npgsql(text, milliseconds);
        if (efCore.IsEnabled(Events + "Executed")) efCore.Write(Events + "Executed", payload);
    }
}
