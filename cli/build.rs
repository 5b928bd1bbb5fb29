//! Bundles the viewer, which the binary embeds. Its packages are installed under `OUT_DIR`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn run(command: &mut Command) -> Result<(), String> {
    let missing =
        |error| format!("Node.js and npm are needed to build the viewer ({error}): run `cargo xtask setup`");
    let output = command.output().map_err(missing)?;
    let errors = String::from_utf8_lossy(&output.stderr);
    if output.status.success() { Ok(()) } else { Err(format!("{command:?} failed:\n{errors}")) }
}

fn bundle(viewer: &Path, out: &Path) -> Result<(), String> {
    let is_installed =
        fs::read(out.join("installed")).ok() == fs::read(viewer.join("package-lock.json")).ok();
    let copy =
        |name, to| fs::copy(viewer.join(name), out.join(to)).map(drop).map_err(|error| error.to_string());
    if !is_installed {
        copy("package.json", "package.json")?;
        copy("package-lock.json", "package-lock.json")?;
        run(Command::new("npm")
            .args(["ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"])
            .current_dir(out))?;
        copy("package-lock.json", "installed")?;
    }
    let mut esbuild = Command::new(out.join("node_modules/.bin/esbuild"));
    esbuild.args(["src/main.tsx", "--bundle", "--minify", "--target=es2022", "--log-level=warning"]);
    run(esbuild
        .arg(format!("--outdir={}", out.display()))
        .env("NODE_PATH", out.join("node_modules"))
        .current_dir(viewer))
}

fn main() {
    for input in ["src", "package-lock.json", "tsconfig.json"] {
        println!("cargo::rerun-if-changed=../viewer/{input}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    if let Err(message) = bundle(Path::new("../viewer"), &out) {
        message.lines().for_each(|line| println!("cargo::error={line}"));
    }
}
