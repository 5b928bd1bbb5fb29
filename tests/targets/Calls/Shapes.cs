using System.Runtime.InteropServices;
using System.Text;

/// Code that a rewriter could get wrong. All that it works out goes into one text.
static unsafe class Shapes
{
    static readonly StringBuilder log = new();
    static readonly int[] cells = { 3, 1, 4, 1, 5 };

    static string Switch(int value)
    {
        switch (value)
        {
            case 0: return "zero";
            case 1: goto case 3;
            case 2: value *= 7; break;
            case 3: return "one or three";
            case 4: case 5: value--; goto default;
            default: value++; break;
        }
        return value switch { 14 => "fourteen", > 5 => "large", _ => "small" };
    }

    /// Its loop is just within the reach of a short branch, until its returns and statements grow.
    static int Branches(int n)
    {
        while (n != 1)
        {
            if (n == 100) return 1;
            if (n == 101) return 2;
            if (n == 102) return 3;
            if (n == 103) return 4;
            if (n == 104) return 5;
            if (n == 105) return 6;
            if (n == 106) return 7;
            if (n == 107) return 8;
            if (n == 108) return 9;
            n = n % 2 == 0 ? n / 2 : 3 * n + 1;
        }
        return 0;
    }

    static bool Filter(string name, bool answer)
    {
        log.Append($"filter {name};");
        return answer;
    }

    static void Throw(int kind) => throw (kind == 0 ? new FormatException() : new TimeoutException());

    static int Handlers(int kind)
    {
        try
        {
            try
            {
                try { if (kind < 2) Throw(kind); return -1; }
                catch (FormatException) when (Filter("inner", false)) { return -2; }
                finally { log.Append("finally;"); }
            }
            catch (TimeoutException) { log.Append("again;"); throw; }
        }
        catch (Exception error) when (Filter("outer", true))
        {
            // With the line of each frame.
            log.Append(error.StackTrace);
            return kind;
        }
    }

    static int Stack(int count)
    {
        Span<int> numbers = stackalloc int[count];
        int sum = 0;
        foreach (ref int number in numbers) sum += number += sum + 1;
        return sum;
    }

    ref struct Window
    {
        public Span<int> Items;

        public Window Skip(int count) => new() { Items = Items[count..] };
    }

    static ref int Largest(Window window)
    {
        ref int largest = ref window.Items[0];
        foreach (ref int item in window.Items)
        {
            if (item > largest) largest = ref item;
        }
        GC.Collect();
        return ref largest;
    }

    static ref readonly int First() => ref cells[0];

    static int* Pointer(int* start) => start + 1;

    static (T, decimal, int[,]) Large<T>(T value) => (value, 1.5m, new int[2, 3]);

    static float Single(double value, float other) => value > 0 ? (float)value : other;

    static sbyte Narrow(int value) => (sbyte)value;

    static delegate*<int, sbyte> Function() => &Narrow;

    [MethodImpl(Synchronized)]
    static int Locked() => Monitor.IsEntered(typeof(Shapes)) ? 1 : 0;

    [UnmanagedCallersOnly]
    static int FromNative(int value) => value * 2;

    static int LastError() => Marshal.GetLastSystemError();

    public static string All()
    {
        for (int i = 0; i < 8; i++) log.Append($"{Switch(i)},{Branches(25 + i)},{Stack(i)};");
        for (int i = 0; i < 3; i++) log.Append(Handlers(i));
        Largest(new Window { Items = cells }.Skip(1)) = 9;
        fixed (int* start = cells) log.Append($"{*Pointer(start)},{First()},{cells[4]};");
        delegate* unmanaged<int, int> native = &FromNative;
        log.Append($"{Large("a")},{Large(2.5)},{Single(0.1, 2)},{Function()(200)},{Locked()},{native(21)};");
        LastError();
        Marshal.SetLastSystemError(77);
        return log.Append(LastError()).ToString();
    }
}
