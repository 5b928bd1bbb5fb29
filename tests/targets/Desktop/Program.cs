using Forms = System.Windows.Forms;
using Wpf = System.Windows;

/// A real window, whose freezes are known.
///
/// Usage: Desktop winforms|wpf. Each line on standard input runs one round of handlers.
static class Program
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Timed(string name, Action handler)
    {
        long start = Facts.Now;
        handler();
        Facts.AddTimeSince(name, start);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void OnSave() => Thread.Sleep(700);

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void OnRecalculate() => Work.Burn(500);

    /// Two handlers freeze the window. Neither a quiet spell nor a long run of short handlers does.
    static void Round(Action<Action> onWindowThread)
    {
        Thread.Sleep(600);
        var brief = Enumerable.Repeat(() => Thread.Sleep(30), 15);
        foreach (var handler in brief.Prepend(() => Timed("save", OnSave)).Append(() => Timed("recalculate", OnRecalculate)))
        {
            onWindowThread(handler);
            // WinForms would run a handler that is already waiting without going back to its loop.
            Thread.Sleep(15);
        }
        Thread.Sleep(400);
    }

    static void Serve(Action<Action> onWindowThread) => Work.Start("Input", () =>
    {
        onWindowThread(() => { });
        Facts.Serve(_ => () => Round(onWindowThread));
        Environment.Exit(0);
    });

    static void RunForm()
    {
        var form = new Forms.Form();
        form.Shown += (_, _) => Serve(form.Invoke);
        Forms.Application.Run(form);
    }

    static void RunWindow()
    {
        Wpf.Media.RenderOptions.ProcessRenderMode = Wpf.Interop.RenderMode.SoftwareOnly;
        var window = new Wpf.Window();
        window.ContentRendered += (_, _) => Serve(window.Dispatcher.Invoke);
        window.Content = new Wpf.Controls.Grid();
        new Wpf.Application().Run(window);
    }

    [STAThread]
    static void Main(string[] args) => (args[0] == "wpf" ? (Action)RunWindow : RunForm)();
}
