using System.IO.Compression;
using System.Runtime.InteropServices;
using System.Security.Cryptography;

/// Stacks that pass through native code built without frame pointers.
static unsafe class Native
{
    const MethodImplOptions Final = NoInlining | AggressiveOptimization;
    const int SIGUSR2 = 12;

    [DllImport("libc")] static extern void* memchr(void* bytes, int value, nuint length);
    [DllImport("libc")] static extern void qsort(void* items, nuint count, nuint size, delegate* unmanaged<int*, int*, int> compare);
    [DllImport("libc")] static extern void* signal(int number, delegate* unmanaged<int, void> handler);
    [DllImport("libc")] static extern int raise(int number);

    static readonly byte[] zeros = new byte[1 << 20];
    static readonly byte[] noise = Enumerable.Range(0, 1 << 18).Select(i => (byte)((long)i * i % 251)).ToArray();
    static ulong sink = 1;

    [MethodImpl(Final)]
    public static void LibcLeaf()
    {
        fixed (byte* bytes = zeros) sink += (ulong)memchr(bytes, 1, (nuint)zeros.Length);
    }

    [MethodImpl(Final)]
    public static void Callback()
    {
        fixed (byte* items = zeros) qsort(items, 1000, sizeof(int), &Compare);
    }

    [UnmanagedCallersOnly]
    static int Compare(int* left, int* right) => (int)Shapes.Burn(sink, 100) & 0;

    [MethodImpl(Final)]
    public static void SignalFrame()
    {
        signal(SIGUSR2, &OnSignal);
        sink += (ulong)raise(SIGUSR2);
    }

    [UnmanagedCallersOnly]
    static void OnSignal(int number) => sink = Shapes.Burn(sink);

    [MethodImpl(Final)]
    public static void Zlib()
    {
        using var stream = new DeflateStream(Stream.Null, CompressionLevel.Optimal);
        stream.Write(noise);
    }

    [MethodImpl(Final)]
    public static void OpenSsl() => sink += SHA512.HashData(zeros)[0];

    static readonly object[] survivors = new object[500_000];

    [MethodImpl(Final)]
    public static void Garbage()
    {
        for (int i = 0; i < survivors.Length; i++) survivors[i] ??= new object[] { new() };
        GC.Collect();
        sink++;
    }
}
