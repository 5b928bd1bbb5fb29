using System;
using System.Diagnostics;
using System.Threading;

namespace ClrScope;

/// <summary>What the recorder lets the application do.</summary>
[Flags]
public enum MeasureFeatures
{
    /// <summary>There is no recorder, or it takes only regions.</summary>
    None = 0,

    /// <summary>Collection can be started, stopped, saved and dropped.</summary>
    Ready = 1,

    /// <summary>The recorder can be sent away.</summary>
    Detach = 2,
}

/// <summary>
/// Controls a recorder that was started with <c>--use-api</c>, or by <see cref="SelfProfiler"/>. With none, each call
/// does nothing. No call throws, and any thread may make one.
/// </summary>
public static class MeasureProfiler
{
    static long lastRegion;

    /// <summary>Says whether there is a recorder to control.</summary>
    public static MeasureFeatures GetFeatures() =>
        Connection.Current?.Ask("sync") is null ? MeasureFeatures.None : MeasureFeatures.Ready | MeasureFeatures.Detach;

    /// <summary>Returns once collection is on.</summary>
    public static void StartCollectingData() => Connection.Current?.Ask("start");

    /// <summary>Returns once collection is off. What was collected stays for the next snapshot.</summary>
    public static void StopCollectingData() => Connection.Current?.Ask("stop");

    /// <summary>Stops collection, and returns once the snapshot's file is whole.</summary>
    /// <param name="name">Its letters and digits go into the file's name.</param>
    /// <returns>The file's path as the recorder sees it, or null if nothing was saved.</returns>
    public static string? SaveData(string? name = null) => Connection.Current?.Ask("save " + OneLine(name));

    /// <summary>Stops collection, and throws away what was collected since the last snapshot.</summary>
    public static void DropData() => Connection.Current?.Ask("drop");

    /// <summary>Saves what was collected, and ends the recording.</summary>
    public static void Detach()
    {
        Connection? connection = Connection.Current;
        if (connection?.Ask("detach") is not null) connection.Close();
    }

    /// <summary>Marks the time until the result is disposed, so that a profile can be filtered to it. It never waits.</summary>
    public static ProfilerRegion Region(string name)
    {
        if (Connection.Current is not { } connection) return default;
        long id = Interlocked.Increment(ref lastRegion);
        connection.Post(FormattableString.Invariant($"begin {id} {Now()} {OneLine(name)}"));
        return new ProfilerRegion(connection, id);
    }

    /// <summary>In nanoseconds, on the recorder's clock.</summary>
    internal static long Now() => (long)(Stopwatch.GetTimestamp() * (1e9 / Stopwatch.Frequency));

    static string OneLine(string? text) => (text?.Length > 200 ? text[..200] : text ?? "").Replace('\n', ' ');
}

/// <summary>A stretch of time with a name. It may span awaits, and end on another thread.</summary>
public readonly struct ProfilerRegion : IDisposable
{
    readonly Connection? connection;
    readonly long id;

    internal ProfilerRegion(Connection connection, long id) => (this.connection, this.id) = (connection, id);

    /// <summary>Ends it.</summary>
    public void Dispose() => connection?.Post(FormattableString.Invariant($"end {id} {MeasureProfiler.Now()}"));
}
