//! A fault campaign: real clients, brokers and stores under a seeded schedule of faults, and a checker for their history.
//!
//! `scripts/campaign SEED...` runs it. Each client in Rust is this same program, started with the word `worker`.

mod checker;
mod gateway;
mod history;
mod observers;
#[allow(dead_code)]
#[path = "../common/relay.rs"]
mod relay;
#[path = "../common/resident.rs"]
mod resident;
mod run;
mod schedule;
mod servers;
mod spec;
mod strikes;
mod supervisor;
mod survey;
mod topics;
mod totals;
mod traffic;
mod workers;

use std::process::ExitCode;
use std::time::Duration;

use servers::Servers;
use totals::Totals;

/// Faults can fall so that little traffic gets through. Such a run shows nothing, so its seed runs again.
const ATTEMPTS: usize = 2;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [worker, spec] = &words[..]
        && worker == "worker"
    {
        workers::play(serde_json::from_str(spec).unwrap()).await;
    }
    if let [payloads, process] = &words[..]
        && payloads == "payloads"
    {
        _ = workers::write_payloads(process.parse().unwrap());
        return ExitCode::SUCCESS;
    }
    let numbers: Vec<u64> = words.iter().map(|word| word.parse().expect("seeds and seconds are numbers")).collect();
    let (seconds, seeds) = numbers.split_first().expect("run this through scripts/campaign");
    let duration = Duration::from_secs(*seconds);

    let mut servers = Servers::start().await;
    let mut totals = Totals::default();
    let mut all_are_shown = true;
    'seeds: for &seed in seeds {
        for _ in 0..ATTEMPTS {
            let run = tokio::time::timeout(duration + Duration::from_secs(500), run::run(&mut servers, seed, duration));
            let seed_totals = run.await.expect("the run is past its deadline");
            println!("seed {seed}: {seed_totals}");
            totals.add(&seed_totals);
            if seed_totals.shortfalls.is_empty() {
                continue 'seeds;
            }
            println!("  too little traffic: {}", seed_totals.shortfalls.join(", "));
        }
        println!("seed {seed} has shown nothing");
        all_are_shown = false;
    }
    println!("in all: {totals}");
    if totals.anomalies == 0 && all_are_shown { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// A path that `scripts/campaign` provides.
fn from_script(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this through scripts/campaign"))
}
