namespace Plugins;

/// An assembly for the scenarios to load in unusual ways. Its PDB is embedded.
public static class Plugin
{
    public static ulong Work(ulong x)
    {
        for (int i = 0; i < 300_000; i++) x = x % 1_000_003 * 31 + 7; // line: plugin
        return x;
    }
}
