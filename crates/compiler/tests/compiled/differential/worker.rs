//! A child process that answers one line for each line it is sent, and is started again if it dies.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// Starts each answer, since the child may print other things too.
const MARK: &str = "answer:";
/// The processor time after which a request counts as a hang.
const PATIENCE_SECONDS: i64 = 20;

pub struct Worker {
    command: Command,
    running: Option<(Child, BufReader<ChildStdout>)>,
}

impl Worker {
    pub fn new(mut command: Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        Self { command, running: None }
    }

    /// The answer, or how the process ended without giving one.
    pub fn ask(&mut self, request: &str) -> String {
        let (child, output) = self.running.get_or_insert_with(|| {
            let mut child =
                self.command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", self.command));
            let output = BufReader::new(child.stdout.take().unwrap());
            (child, output)
        });
        let sent = child.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes());
        let mut lines = output.lines().map_while(Result::ok);
        let answer =
            sent.ok().and_then(|()| lines.find_map(|line| Some(line.split_once(MARK)?.1.to_owned())));
        answer.unwrap_or_else(|| format!("died: {}", self.running.take().unwrap().0.wait().unwrap()))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Waiting closes the child's input, which ends it.
        self.running.take().map(|(mut child, _)| child.wait());
    }
}

/// The child's side.
pub fn serve(answer: impl Fn(&str) -> String) {
    for request in std::io::stdin().lines() {
        let seconds = |tv_sec| libc::timeval { tv_sec, tv_usec: 0 };
        let timer = libc::itimerval { it_interval: seconds(0), it_value: seconds(PATIENCE_SECONDS) };
        // SAFETY: the timer is valid, and the old one is not asked for. Its signal ends the process.
        unsafe { libc::setitimer(libc::ITIMER_PROF, &timer, std::ptr::null_mut()) };
        println!("{MARK}{}", answer(&request.unwrap()).replace('\n', " "));
    }
}
