using System.Linq.Expressions;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.Loader;
using System.Text.RegularExpressions;

/// Code that has no file, or not for long.
static class Generated
{
    static ulong sink = 1;
    static string PluginPath => Path.Combine(AppContext.BaseDirectory, "Plugin.dll");

    [MethodImpl(NoInlining)]
    public static ulong Burn(ulong x) => Shapes.Burn(x, 500_000) + 1;

    [MethodImpl(NoInlining)]
    public static ulong CalledByEven(ulong x) => Burn(x) + 1;

    [MethodImpl(NoInlining)]
    public static ulong CalledByOdd(ulong x) => Burn(x) + 1;

    static Func<ulong, ulong> Compile(string name, string callee)
    {
        var method = new DynamicMethod(name, typeof(ulong), new[] { typeof(ulong) }, typeof(Generated).Module);
        var il = method.GetILGenerator();
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Call, typeof(Generated).GetMethod(callee));
        il.Emit(OpCodes.Not);
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<ulong, ulong>>();
    }

    /// Two methods of one size take turns, each freed before the next is made, so they share addresses.
    public static void ReuseAddresses()
    {
        CallEven();
        Collect();
        CallOdd();
        Collect();
    }

    [MethodImpl(NoInlining)]
    static void CallEven() => sink = Compile("Even", nameof(CalledByEven))(sink);

    [MethodImpl(NoInlining)]
    static void CallOdd() => sink = Compile("Odd", nameof(CalledByOdd))(sink);

    static void Collect()
    {
        for (int i = 0; i < 2; i++)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
    }

    static Func<ulong, ulong> WorkOf(Assembly plugin) =>
        plugin.GetType("Plugins.Plugin").GetMethod("Work").CreateDelegate<Func<ulong, ulong>>();

    public static Action Everything()
    {
        var dynamic = Compile("MadeAtRunTime", nameof(Burn));
        var burn = typeof(Generated).GetMethod(nameof(Burn));
        var x = Expression.Parameter(typeof(ulong));
        var expression = Expression.Lambda<Func<ulong, ulong>>(Expression.Not(Expression.Call(burn, x)), "FromExpression", new[] { x }).Compile();
        var regex = new Regex("^(a|b|ab)*c", RegexOptions.Compiled);
        var text = string.Concat(Enumerable.Repeat("ab", 15));
        var fromBytes = WorkOf(Assembly.Load(File.ReadAllBytes(PluginPath)));
        var collectible = WorkOf(new AssemblyLoadContext("plugins", isCollectible: true).LoadFromAssemblyPath(PluginPath));
        var emitted = EmitAssembly();
        return () =>
        {
            sink = dynamic(sink) + expression(sink) + emitted(sink) + (regex.IsMatch(text) ? 1ul : 0);
            CallFromBytes(fromBytes);
            CallCollectible(collectible);
        };
    }

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void CallFromBytes(Func<ulong, ulong> work) => sink = work(sink);

    [MethodImpl(NoInlining | AggressiveOptimization)]
    static void CallCollectible(Func<ulong, ulong> work) => sink = work(sink);

    public static TypeBuilder DefineType(string name) =>
        AssemblyBuilder.DefineDynamicAssembly(new AssemblyName("Emitted"), AssemblyBuilderAccess.Run).DefineDynamicModule("Emitted").DefineType(name);

    static Func<ulong, ulong> EmitAssembly()
    {
        var type = DefineType("Emitted.Proxy");
        // A method of a later type, defined first, puts the module's tables out of order.
        var later = ((ModuleBuilder)type.Module).DefineType("Emitted.Later");
        later.DefineMethod("Unused", MethodAttributes.Public | MethodAttributes.Static).GetILGenerator().Emit(OpCodes.Ret);
        var signature = new[] { typeof(ulong) };
        var il = type.DefineMethod("Forward", MethodAttributes.Public | MethodAttributes.Static, typeof(ulong), signature).GetILGenerator();
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Call, typeof(Plugins.Plugin).GetMethod("Work"));
        il.Emit(OpCodes.Not);
        il.Emit(OpCodes.Ret);
        return type.CreateType().GetMethod("Forward").CreateDelegate<Func<ulong, ulong>>();
    }

    /// Loads the plugin from a file, then puts another assembly in its place, as a deployment does.
    public static Action ReplacedFile()
    {
        string folder = Environment.GetEnvironmentVariable("SCRATCH"), path = Path.Combine(folder, "Plugin.dll");
        File.Copy(PluginPath, path);
        var work = WorkOf(Assembly.LoadFile(path));
        File.Delete(path);
        File.Copy(typeof(Generated).Assembly.Location, path);
        return () => sink = work(sink);
    }
}
