using System;
using System.Collections.Generic;
using System.ComponentModel;
using System.Diagnostics;
using System.Globalization;
using System.IO;
using System.Linq;

namespace ClrScope;

/// <summary>How an application records itself.</summary>
public sealed class SelfProfilerOptions
{
    /// <summary>The clrscope program. By default it is looked for beside the application, and then on PATH.</summary>
    public string? ProgramPath { get; set; }

    /// <summary>Where snapshots go. It is made if it is missing.</summary>
    public string Folder { get; set; } = ".";

    /// <summary>sampling, timeline, tracing or line-by-line.</summary>
    public string Mode { get; set; } = "sampling";

    /// <summary>More options of <c>clrscope record</c>, such as <c>--events=+http</c>.</summary>
    public IList<string> Arguments { get; } = new List<string>();
}

/// <summary>Starts clrscope against this very process, for machines where nobody can run it by hand.</summary>
public static class SelfProfiler
{
    const int AttachMilliseconds = 90_000, ExitMilliseconds = 2_000;

    /// <summary>
    /// Returns once <see cref="MeasureProfiler"/> controls the recorder, whose collection is off. The recorder
    /// saves what it has and exits when it is detached, or when this process exits.
    /// </summary>
    /// <exception cref="InvalidOperationException">It could not be started. The message says why.</exception>
    public static void Attach(SelfProfilerOptions? options = null)
    {
        if (MeasureProfiler.GetFeatures() != MeasureFeatures.None)
        {
            throw new InvalidOperationException("A recorder is attached already. Call MeasureProfiler.Detach first.");
        }
        Process recorder = Start(options ?? new SelfProfilerOptions());
        var messages = recorder.StandardError.ReadToEndAsync();
        var connection = Connection.Open(() => (recorder.StandardOutput.BaseStream, recorder.StandardInput.BaseStream), "clrscope");
        if (connection.WaitForGreeting(AttachMilliseconds)) return;
        if (!recorder.WaitForExit(ExitMilliseconds)) recorder.Kill();
        throw new InvalidOperationException("clrscope could not attach. " + (messages.Wait(ExitMilliseconds) ? messages.Result.Trim() : ""));
    }

    static Process Start(SelfProfilerOptions options)
    {
        string? beside = new[] { "clrscope", "clrscope.exe" }.Select(name => Path.Combine(AppContext.BaseDirectory, name)).FirstOrDefault(File.Exists);
        var start = new ProcessStartInfo(options.ProgramPath is { } path ? Path.GetFullPath(path) : beside ?? "clrscope")
        {
            WorkingDirectory = Directory.CreateDirectory(options.Folder).FullName,
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            CreateNoWindow = true,
        };
        using Process own = Process.GetCurrentProcess();
        string[] arguments = { "record", "--for-parent", "-p", own.Id.ToString(CultureInfo.InvariantCulture), "--mode", options.Mode };
        foreach (string argument in arguments.Concat(options.Arguments)) start.ArgumentList.Add(argument);
        try
        {
            return Process.Start(start);
        }
        catch (Win32Exception error)
        {
            throw new InvalidOperationException($"{start.FileName} could not be run. Put it beside the application, or set ProgramPath.", error);
        }
    }
}
