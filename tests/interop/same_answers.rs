//! Random requests to Apache's broker and to ours. `MQSTORE_REQUESTS` says how many are compared.

use std::fs::File;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::client::Client;
use crate::differential::{Comparison, RECORDING, SETTINGS, Side};
use crate::network::Host;
use crate::servers::{Kind, single};

const DEFAULT_REQUEST_COUNT: usize = 10_000;
const RECORDED_EPISODES: usize = 135;
/// Small files, and no refusal on a busy machine.
const MORE_SETTINGS: &str = "mappedFileSizeCommitLog=67108864\nmappedFileSizeConsumeQueue=20000\n\
    waitTimeMillsInSendQueue=30000\nosPageCacheBusyTimeOutMills=30000\ndiskSpaceWarningLevelRatio=99\n\
    transactionMetricFlushInterval=1000\ntransactionOpBatchInterval=86400000";
/// Our broker always has these.
const APACHES_FEATURES: &str = "enablePropertyFilter=true\nrecallMessageEnable=true";

#[test]
#[ignore = "needs a JVM and root"]
fn random_requests_get_apaches_answers_but_for_the_listed_differences() {
    let wanted_count = std::env::var("MQSTORE_REQUESTS").map_or(DEFAULT_REQUEST_COUNT, |text| text.parse().unwrap());
    let settings = format!("{}\n{MORE_SETTINGS}", SETTINGS.join("\n"));
    let (our_host, apaches_host) = (Host::alone(), Host::alone());
    let _ours = single(Kind::Ours, &our_host, &settings);
    let _apaches = single(Kind::Apaches, &apaches_host, &format!("{settings}\n{APACHES_FEATURES}"));
    let play = |host: &Host, kind, seed| {
        let side = Side {
            connect: &|| Client::over(host.connect(10911).unwrap()),
            continues_offsets: kind == Kind::Ours,
        };
        side.play(seed)
    };

    let mut comparison = Comparison::default();
    let mut recording = Vec::new();
    let mut seed = 0;
    while comparison.request_count < wanted_count || recording.len() < RECORDED_EPISODES {
        let (ours, apaches) = std::thread::scope(|scope| {
            let ours = scope.spawn(|| play(&our_host, Kind::Ours, seed));
            let apaches = play(&apaches_host, Kind::Apaches, seed);
            (ours.join().unwrap(), apaches)
        });
        comparison.add_episode(seed, &ours, &apaches);
        if recording.len() < RECORDED_EPISODES {
            recording.push(apaches);
        }
        seed += 1;
    }
    if std::env::var_os("MQSTORE_WRITE_FIXTURES").is_some() {
        let mut file = GzEncoder::new(File::create(RECORDING).unwrap(), Compression::best());
        serde_json::to_writer(&mut file, &recording).unwrap();
        file.finish().unwrap();
    }
    println!(
        "{} requests in {seed} episodes: {:#?}",
        comparison.request_count, comparison.listed
    );
    comparison.assert_all_listed();
}
