/// Everything that the C# compiler renames. Each method calls Burn, and adds one to avoid a tail call.
static class Names
{
    static ulong sink = 1;

    public static void Round()
    {
        sink = new Orders.Cache<int>().Get(sink) + new Orders.Cache<string>().Get(sink);
        sink = Orders.Cache<int>.Entry<long>.Convert<byte>(sink);
        var repository = new Orders.Repository();
        sink = repository.Load(1) + repository.Load("", new List<int[]>()) + repository.Count;
        sink = repository.WithLambda(sink) + repository.WithLocalFunction(sink) + repository.Enumerate().First();
        sink = repository.SaveAsync().Result + repository.SaveAsync(1).Result + ((Orders.IStore)repository).Flush();
    }

    static readonly int[] numbers = new int[50_000];

    /// Array.Sort over ints is a generic instantiation that the framework ships precompiled.
    [MethodImpl(NoInlining)]
    public static void Precompiled()
    {
        for (int i = 0; i < numbers.Length; i++) numbers[i] = i * 1_103_515_245 >> 8;
        Array.Sort(numbers);
        sink++;
    }
}

namespace Orders
{
    sealed class Cache<T>
    {
        [MethodImpl(NoInlining)]
        public ulong Get(ulong x) => Shapes.Burn(x) + 1;

        public static class Entry<TValue>
        {
            [MethodImpl(NoInlining)]
            public static ulong Convert<TResult>(ulong x) => Shapes.Burn(x) + 1;
        }
    }

    interface IStore { ulong Flush(); }

    sealed class Repository : IStore
    {
        readonly ulong seed;

        [MethodImpl(NoInlining)]
        public Repository() => seed = Shapes.Burn(1);

        public ulong Count { [MethodImpl(NoInlining)] get => Shapes.Burn(seed) + 1; }

        [MethodImpl(NoInlining)]
        public ulong Load(int id) => Shapes.Burn(seed) + 1;

        [MethodImpl(NoInlining)]
        public ulong Load(string name, List<int[]> filter) => Shapes.Burn(seed) + 1;

        [MethodImpl(NoInlining)]
        ulong IStore.Flush() => Shapes.Burn(seed) + 1;

        [MethodImpl(NoInlining)]
        public ulong WithLambda(ulong x)
        {
            Func<ulong> lambda = [MethodImpl(NoInlining)] () => Shapes.Burn(x) + 1;
            return lambda() + 1;
        }

        [MethodImpl(NoInlining)]
        public ulong WithLocalFunction(ulong x)
        {
            return Helper() + 1;

            [MethodImpl(NoInlining)]
            ulong Helper() => Shapes.Burn(x) + 1;
        }

        public IEnumerable<ulong> Enumerate()
        {
            // NoInlining does not reach an iterator's MoveNext, but a method with a catch is never inlined.
            ulong value;
            try { value = Shapes.Burn(seed); }
            catch (DivideByZeroException) { value = 0; }
            yield return value;
        }

        public async Task<ulong> SaveAsync()
        {
            await Task.Yield();
            return Shapes.Burn(seed);
        }

        public async Task<ulong> SaveAsync(int retries)
        {
            await Task.Yield();
            return Shapes.Burn(seed);
        }
    }
}
