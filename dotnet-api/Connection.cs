using System;
using System.Collections.Generic;
using System.IO;
using System.Text;
using System.Threading;

namespace ClrScope;

/// <summary>The line to one recorder. A thread of its own does all the I/O, so a recorder that hangs cannot hang the application.</summary>
sealed class Connection
{
    const int MaxWaiting = 100_000;
    const int GreetingMilliseconds = 15_000, AnswerMilliseconds = 30_000, ExitMilliseconds = 1_000;

    static volatile Connection? current;

    readonly Queue<(string Line, Answer? Answer)> waiting = new();
    readonly ManualResetEventSlim greeted = new();
    volatile bool isClosed, mayControl;
    bool hasLost;

    sealed class Answer : ManualResetEventSlim
    {
        public string? Text;
    }

    public static Connection? Current => Invitations.AreHeard ? current : null;

    Connection() { }

    /// <summary>Takes the place of any earlier one. The recorder must say <paramref name="token"/> first.</summary>
    public static Connection Open(Func<(Stream Input, Stream Output)> connect, string token)
    {
        var connection = new Connection();
        Interlocked.Exchange(ref current, connection)?.Close();
        AppDomain.CurrentDomain.ProcessExit += connection.Flush;
        using (ExecutionContext.IsFlowSuppressed() ? null : (IDisposable)ExecutionContext.SuppressFlow())
        {
            new Thread(() => connection.Run(connect, token)) { Name = ".NET clrscope", IsBackground = true }.Start();
        }
        return connection;
    }

    public void Close()
    {
        Interlocked.CompareExchange(ref current, null, this);
        AppDomain.CurrentDomain.ProcessExit -= Flush;
        lock (waiting)
        {
            isClosed = true;
            while (waiting.TryDequeue(out var next)) next.Answer?.Set();
            Monitor.Pulse(waiting);
        }
        greeted.Set();
    }

    public bool WaitForGreeting(int milliseconds)
    {
        if (!greeted.Wait(milliseconds)) Close();
        return !isClosed;
    }

    /// <summary>Sends a line that has no answer.</summary>
    public void Post(string line) => Enqueue(line, null);

    /// <summary>Returns null unless the recorder did it.</summary>
    public string? Ask(string line) => WaitForGreeting(GreetingMilliseconds) && mayControl ? Exchange(line, AnswerMilliseconds) : null;

    void Flush(object? sender, EventArgs arguments) => Exchange("sync", ExitMilliseconds);

    string? Exchange(string line, int milliseconds)
    {
        var answer = new Answer();
        if (Enqueue(line, answer) && !answer.Wait(milliseconds)) Close();
        return answer.Text;
    }

    bool Enqueue(string line, Answer? answer)
    {
        lock (waiting)
        {
            bool isFull = answer is null && waiting.Count >= MaxWaiting;
            if (isFull && !hasLost) waiting.Enqueue(("lost", null));
            hasLost = isFull;
            if (isClosed || isFull) return false;
            waiting.Enqueue((line, answer));
            Monitor.Pulse(waiting);
            return true;
        }
    }

    /// <summary>Returns false once it is closed.</summary>
    bool Take(out (string Line, Answer? Answer) next, out bool isLast)
    {
        lock (waiting)
        {
            while (waiting.Count == 0 && !isClosed) Monitor.Wait(waiting);
            isLast = waiting.Count == 1;
            return waiting.TryDequeue(out next);
        }
    }

    void Run(Func<(Stream Input, Stream Output)> connect, string token)
    {
        (string Line, Answer? Answer) next = default;
        try
        {
            (Stream input, Stream output) = connect();
            using var reader = new StreamReader(input);
            using var writer = new StreamWriter(output, new UTF8Encoding(false)) { NewLine = "\n" };
            string? greeting = reader.ReadLine();
            mayControl = greeting == token + " control";
            if (!mayControl && greeting != token + " regions") return;
            greeted.Set();
            while (Take(out next, out bool isLast))
            {
                writer.WriteLine(next.Line);
                if (isLast || next.Answer is not null) writer.Flush();
                if (next.Answer is null) continue;
                if (reader.ReadLine() is not { } answer) return;
                next.Answer.Text = answer.StartsWith("ok ", StringComparison.Ordinal) ? answer[3..] : null;
                next.Answer.Set();
            }
        }
        catch (Exception)
        {
            // The recorder is gone, and an exception on this thread would end the application.
        }
        finally
        {
            Close();
            next.Answer?.Set();
        }
    }
}
