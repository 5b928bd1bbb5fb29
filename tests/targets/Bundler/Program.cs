// Makes a single-file application with the SDK's own bundler. `dotnet publish` would fetch a runtime
// pack for this; here the installed runtime stands in for it.
//
// Usage: Bundler HOST APP-FOLDER OUTPUT-FOLDER framework-dependent|self-contained|compressed
using System.Runtime.InteropServices;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

var (template, app, output, form) = (args[0], args[1], args[2], args[3]);
string host = Path.Combine(output, "host"), config = Path.Combine(output, "config");
HostWriter.CreateAppHost(template, host, "Scenarios.dll");
var assemblies = Directory.GetFiles(app, "*.dll").ToList();
if (form == "framework-dependent")
{
    File.Copy(Path.Combine(app, "Scenarios.runtimeconfig.json"), config);
}
else
{
    assemblies.AddRange(Directory.GetFiles(RuntimeEnvironment.GetRuntimeDirectory(), "*.dll"));
    File.WriteAllText(config, """{ "runtimeOptions": { "configProperties": { "System.Globalization.Invariant": true } } }""");
}
var files = assemblies.Select(path => new FileSpec(path, Path.GetFileName(path))).ToList();
files.AddRange([new(host, "Scenarios"), new(config, "Scenarios.runtimeconfig.json")]);
var options = form == "compressed" ? BundleOptions.EnableCompression : BundleOptions.None;
new Bundler("Scenarios", output, options, OSPlatform.Linux, Architecture.X64, Environment.Version).GenerateBundle(files);
