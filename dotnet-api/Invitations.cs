using System;
using System.Diagnostics.Tracing;
using System.IO;
using System.IO.Pipes;
using System.Net.Sockets;

namespace ClrScope;

/// <summary>Learns of a recorder: from the environment if that launched us, and otherwise through the diagnostics port.</summary>
[EventSource(Name = "ClrScope-Api")]
sealed class Invitations : EventSource
{
    const string PipeFolder = @"\\.\pipe\";
    const int ConnectMilliseconds = 1_000;

    static readonly Invitations listener = new();

    string? accepted;
    Connection? connection;

    // With this, `listener` is made at the first call and no sooner.
    static Invitations() { }

    Invitations()
    {
        if (connection is null) Accept(Environment.GetEnvironmentVariable("CLRSCOPE_API"));
    }

    /// <summary>Reading it begins to listen.</summary>
    public static bool AreHeard => listener is not null;

    protected override void OnEventCommand(EventCommandEventArgs command)
    {
        if (command.Arguments is null || !command.Arguments.TryGetValue("invitation", out string? invitation)) return;
        Accept(invitation);
        // If the recorder was killed, the runtime finds out by sending this, and ends its session.
        Heard();
    }

    [Event(1, Level = EventLevel.Informational)]
    void Heard() => WriteEvent(1);

    [NonEvent]
    void Accept(string? invitation)
    {
        if (invitation?.Split(',') is not { Length: 2 } parts || invitation == accepted) return;
        (accepted, connection) = (invitation, Connection.Open(() => Connect(parts[0]), parts[1]));
    }

    [NonEvent]
    static (Stream, Stream) Connect(string address)
    {
        if (address.StartsWith(PipeFolder, StringComparison.Ordinal))
        {
            var pipe = new NamedPipeClientStream(".", address[PipeFolder.Length..], PipeDirection.InOut);
            pipe.Connect(ConnectMilliseconds);
            return (pipe, pipe);
        }
        var socket = new Socket(AddressFamily.Unix, SocketType.Stream, ProtocolType.Unspecified);
        socket.Connect(new UnixDomainSocketEndPoint('\0' + address.TrimStart('@')));
        var stream = new NetworkStream(socket, ownsSocket: true);
        return (stream, stream);
    }
}
