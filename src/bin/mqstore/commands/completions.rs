//! `mqstore completions`: prints a shell's completion script.

use std::process::ExitCode;

use anyhow::Result;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub fn run(args: &Args, out: &mut Output) -> Result<ExitCode> {
    // The script is generated into memory, because the generator panics if it writes to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::cli_definition(), "mqstore", &mut script);
    out.write_trusted(&script)?;
    Ok(ExitCode::SUCCESS)
}
