//! A fault campaign: real clients, brokers and S3 under a seeded schedule of faults, and a checker for their history.
//!
//! `scripts/campaign SEED...` runs it. Each client is this same program, started with the word `worker`.

mod checker;
mod history;
mod member;
#[path = "../common/relay.rs"]
mod relay;
#[path = "../common/resident.rs"]
mod resident;
mod roles;
mod run;
mod schedule;
mod servers;
mod survey;
mod workers;

use std::process::ExitCode;
use std::time::Duration;

use run::Totals;
use servers::Servers;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    if let [worker, spec] = &words[..]
        && worker == "worker"
    {
        return roles::play(serde_json::from_str(spec).unwrap()).await;
    }
    let [kafka_jars, weed, seconds, seeds @ ..] = &words[..] else { panic!("run this through scripts/campaign") };
    let seeds: Vec<u64> = seeds.iter().map(|seed| seed.parse().expect("a seed is a number")).collect();
    let duration = Duration::from_secs(seconds.parse().expect("the duration is a number of seconds"));

    let (mut servers, mut totals) = (Servers::start(kafka_jars, weed).await, Totals::default());
    for seed in seeds {
        let run = tokio::time::timeout(duration + Duration::from_secs(400), run::run(&mut servers, seed, duration));
        let seed_totals = run.await.expect("the run is past its deadline");
        println!("seed {seed}: {seed_totals}");
        totals.add(&seed_totals);
    }
    println!("in all: {totals}");
    if totals.anomalies == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
