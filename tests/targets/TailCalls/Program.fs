/// F# makes explicit tail calls. Ten million frames would overflow the stack.
module Tail

open System.Runtime.CompilerServices

[<MethodImpl(MethodImplOptions.NoInlining)>]
let fail (n: int) : bool = invalidOp "negative"

[<MethodImpl(MethodImplOptions.NoInlining)>]
let rec isEven (n: int) : bool = if n = 0 then true elif n < 0 then not (fail n) else isOdd (n - 1)

and [<MethodImpl(MethodImplOptions.NoInlining)>] isOdd (n: int) : bool = if n = 0 then false else isEven (n - 1)

[<MethodImpl(MethodImplOptions.NoInlining)>]
let afterwards () = System.Console.WriteLine "done"

[<EntryPoint>]
let main _ =
    System.Console.WriteLine(isEven 10_000_000)
    // The framework catches this, so no traced handler sees it.
    use task = new System.Threading.Tasks.Task<bool>((fun (_: obj) -> isEven -1), null)
    task.RunSynchronously()
    afterwards ()
    0
