using System.Net;
using System.Net.Sockets;

static class Transfers
{
    public static (Socket Client, Socket Server) Connect(out int port)
    {
        using var listener = new Socket(AddressFamily.InterNetwork, SocketType.Stream, ProtocolType.Tcp);
        listener.Bind(new IPEndPoint(IPAddress.Loopback, 0));
        listener.Listen();
        port = ((IPEndPoint)listener.LocalEndPoint).Port;
        var client = new Socket(SocketType.Stream, ProtocolType.Tcp) { NoDelay = true };
        client.Connect(IPAddress.Loopback, port);
        return (client, listener.Accept());
    }

    [MethodImpl(NoInlining)]
    static void Save(string path, int writes, int bytes)
    {
        using var file = new FileStream(path, FileMode.Create, FileAccess.Write, FileShare.None, bufferSize: 0);
        var block = new byte[bytes];
        for (int i = 0; i < writes; i++) file.Write(block);
        long start = Facts.Now;
        file.Flush(flushToDisk: true);
        Facts.AddTimeSince("sync", start);
    }

    [MethodImpl(NoInlining)]
    static int Load(string path) => File.ReadAllBytes(path).Length;

    /// The small writes come too fast to be sent one by one.
    public static void Files()
    {
        string folder = Environment.GetEnvironmentVariable("SCRATCH");
        Save($"{folder}/large é.bin", 30, 1_000_000);
        Save($"{folder}/small.bin", 100_000, 10);
        Load($"{folder}/large é.bin");
    }

    [MethodImpl(NoInlining)]
    static void Upload(Socket socket)
    {
        for (int i = 0; i < 20_000; i++) socket.Send(new byte[500]);
        socket.Close();
    }

    [MethodImpl(NoInlining)]
    static async Task Download(Socket socket)
    {
        while (await socket.ReceiveAsync(new byte[4096], SocketFlags.None) > 0) { }
    }

    public static void Sockets()
    {
        var (client, server) = Connect(out int port);
        var download = Download(server);
        Upload(client);
        download.Wait();
        Facts.Add("port", port);
    }
}
