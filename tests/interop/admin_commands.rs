//! Every command of `mqadmin` 5.5 against a lone broker of ours: it shows the right thing, or names what is refused.

use std::collections::BTreeSet;

use crate::clients::SETTINGS;
use crate::jvm::{APACHE_5, Speaker};
use crate::network::{Host, MODEST};
use crate::servers::{Kind, single, wait_until};

enum Expect {
    /// The output has these parts, with `;` between, and no exception.
    Shows(&'static str),
    /// Like `Shows`, for a command that is asked again until it does.
    ComesToShow(&'static str),
    /// The command never ends, and comes to print this.
    KeepsShowing(&'static str),
    /// The command starts a monitor and returns, printing nothing.
    Silent,
    /// The output has the refusal of this feature.
    Refused(&'static str),
}
use Expect::{ComesToShow, KeepsShowing, Refused, Shows, Silent};

const CONTROLLER: Expect = Refused("mqstore is no Controller");
const COLD_DATA: Expect = Refused("has no cold-data control");
const ROCKSDB: Expect = Refused("does not use RocksDB");
const LITE: Expect = Refused("does not serve lite topics");

/// `BROKER` and the other words in capitals are replaced, in the commands and in what they show.
/// `LAST_WORD` is the last word that the command before has printed.
#[rustfmt::skip]
const COMMANDS: &[(&str, Expect)] = &[
    // Looking at the broker, its topics and its clients.
    ("clusterList", Shows("DefaultCluster broker-a 0 BROKER V5_")),
    ("clusterList -m", Shows("DefaultCluster broker-a 0 0 10 10")),
    ("brokerStatus -b BROKER", Shows("msgPutTotalTodayNow : 10;msgGetTotalTodayNow : 10")),
    ("haStatus -b BROKER", Shows("#MasterAddr BROKER;#SlaveNum 0")),
    ("topicList", Shows("orders\n;%RETRY%billing\n")),
    ("topicList -c", Shows("DefaultCluster orders billing")),
    ("topicRoute -t orders", Shows("\"writeQueueNums\":4;BROKER")),
    ("topicStatus -t orders", Shows("broker-a 3 0")),
    ("topicClusterList -t orders", Shows("DefaultCluster")),
    ("allocateMQ -t orders -i 10.0.0.1,10.0.0.2", Shows("10.0.0.2;\"queueId\":3")),
    ("consumerConnection -g billing", Shows("CLIENT;orders *;CLUSTERING")),
    ("producerConnection -g producers -t orders", ComesToShow("JAVA V5_5_0")),
    ("producer -b BROKER", Shows("producer group (producers)")),
    ("consumerProgress -g billing -s true", ComesToShow("orders broker-a 3;Consume Diff Total: 0")),
    ("consumerProgress", Shows("billing 1 V5_5_0 PUSH CLUSTERING")),
    ("brokerConsumeStats -b BROKER", Shows("orders billing broker-a 0;Diff Total: 0")),
    ("consumerStatus -g billing -i CLIENT -s", Shows("#Consumer MQ Detail#;#Consumer jstack#")),
    ("statsAll -t orders", Shows("orders billing 0; 10 10")),
    ("getConsumerConfig -g billing", Shows("retryMaxTimes = 16")),
    // Finding messages.
    ("queryMsgById -t orders -i OFFSET_ID", Shows("Keys: [order-7];consumerGroup=billing, trackType=CONSUMED")),
    ("queryMsgById -t orders -i OFFSET_ID -g billing -d CLIENT", Shows("consumeResult=CR_SUCCESS")),
    ("queryMsgByKey -t orders -k order-7", Shows("UNIQUE_KEY")),
    ("queryMsgByUniqueKey -t orders -i UNIQUE_KEY", Shows("Tags: [red];MSG_REGION=DefaultRegion")),
    ("queryMsgByOffset -t orders -b broker-a -i 0 -o 0", Shows("Queue Offset: 0")),
    ("queryCq -t orders -q 0 -i 0 -c 2", Shows("idx: 1;physicSize")),
    ("printMsg -t orders", Shows("BODY: wanted")),
    ("printMsgByQueue -t orders -a broker-a -i 0 -p true -d true", Shows("MSGID: ;BODY: ")),
    ("consumeMessage -t orders -b broker-a -i 0 -o 0 -c 1", Shows("Consume ok")),
    // Changing topics and groups.
    ("updateTopic -c DefaultCluster -t ordered -r 2 -w 2 -o true", Shows("success;orderConf")),
    ("updateOrderConf -t ordered -m get", Shows("orderConf=[broker-a:2]")),
    ("updateTopicPerm -c DefaultCluster -t ordered -p 4", Shows("from 6 to 4")),
    ("updateTopicList -c DefaultCluster -f topics.json", Shows("success")),
    ("topicRoute -t listed", Shows("\"readQueueNums\":3")),
    ("updateSubGroup -c DefaultCluster -g audit -r 5", Shows("success")),
    ("updateSubGroupList -c DefaultCluster -f groups.json", Shows("success")),
    ("getConsumerConfig -g listed", Shows("retryMaxTimes = 7")),
    ("cloneGroupOffset -s billing -d audit -t orders", Shows("clone group offset success")),
    ("consumerProgress -g audit", Shows("orders broker-a 3;Consume Diff Total: 0")),
    ("resetOffsetByTime -g audit -t orders -s 1", Shows("broker-a 3 0")),
    ("consumerProgress -g audit", Shows("Consume Diff Total: 10")),
    ("skipAccumulatedMessage -g audit -t orders", Shows("broker-a 3")),
    ("consumerProgress -g audit", Shows("Consume Diff Total: 0")),
    ("setConsumeMode -b BROKER -t orders -g audit -m POP", Shows("success;consume mode[POP]")),
    ("deleteSubGroup -c DefaultCluster -g audit", Shows("success")),
    ("deleteTopic -c DefaultCluster -t listed", Shows("success")),
    // Settings, and what a NameServer keeps.
    ("updateBrokerConfig -b BROKER -k brokerPermission -v 4", Shows("success")),
    ("getBrokerConfig -b BROKER", Shows("brokerPermission = 4;flushDiskType = ASYNC_FLUSH")),
    ("topicRoute -t orders", Shows("\"perm\":4")),
    ("updateBrokerConfig -c DefaultCluster -k brokerPermission -v 6", Shows("success")),
    ("updateBrokerConfig -b BROKER -k listenPort -v 1", Refused("listenPort cannot be changed while")),
    ("wipeWritePerm -b broker-a", Shows("wipe write perm of broker[broker-a] in name server[127.0.0.1:9876] OK")),
    ("topicRoute -t orders", Shows("\"perm\":4")),
    ("addWritePerm -b broker-a", Shows("OK")),
    ("topicRoute -t orders", Shows("\"perm\":6")),
    ("updateKvConfig -s space -k key -v value", Shows("success")),
    ("deleteKvConfig -s space -k key", Shows("success")),
    ("getNamesrvConfig", Shows("listenPort = 10911")),
    ("updateNamesrvConfig -k a -v b", Refused("built-in NameServer has no settings")),
    ("exportConfigs -c DefaultCluster -f .", Shows("success")),
    ("exportMetadata -c DefaultCluster -f .", Shows("success")),
    ("exportMetrics -c DefaultCluster -f .", Shows("success")),
    ("cleanExpiredCQ -b BROKER", Shows("success")),
    ("cleanUnusedTopic -b BROKER", Shows("success")),
    ("deleteExpiredCommitLog -b BROKER", Shows("success")),
    // Sending.
    ("sendMessage -t traced -p hello -m true", Shows("SEND_OK")),
    ("queryMsgTraceById -i LAST_WORD", ComesToShow("Pub;success")),
    ("sendMsgStatus -b broker-a -c 2", Shows("SEND_OK")),
    ("checkMsgSendRT -t timed -a 2", Shows("true;Avg RT")),
    // Features that this broker lacks.
    ("exportPopRecord -b BROKER", Refused("does not serve POP's peeks, notifications, polling counts or rollbacks")),
    ("updateStaticTopic -c DefaultCluster -t fixed -qn 2", Refused("does not serve static topics")),
    ("remappingStaticTopic -c DefaultCluster -t orders", Refused("Mapping info should not be null")),
    ("addBroker -c BROKER -b broker.conf", Refused("no broker container")),
    ("removeBroker -c BROKER -b DefaultCluster:broker-a:0", Refused("no broker container")),
    ("resetMasterFlushOffset -b BROKER -o 0", Refused("no slave-acting-master mode")),
    ("getBrokerEpoch -b broker-a", Refused("only Controller mode")),
    ("getSyncStateSet -a BROKER -b broker-a", CONTROLLER),
    ("getControllerMetaData -a BROKER", CONTROLLER),
    ("getControllerConfig -a BROKER", CONTROLLER),
    ("updateControllerConfig -a BROKER -k a -v b", CONTROLLER),
    ("electMaster -a BROKER -b 1 -bn broker-a -c DefaultCluster", CONTROLLER),
    ("cleanBrokerMetadata -a BROKER -bn broker-a -c DefaultCluster", CONTROLLER),
    ("getColdDataFlowCtrInfo -b BROKER", COLD_DATA),
    ("updateColdDataFlowCtrGroupConfig -b BROKER -g billing -v 1", COLD_DATA),
    ("removeColdDataFlowCtrGroupConfig -b BROKER -g billing", COLD_DATA),
    ("setCommitLogReadAheadMode -b BROKER -m 0", COLD_DATA),
    ("createUser -b BROKER -u shop -p s3cret -t Normal", Shows("success")),
    ("updateUser -b BROKER -u shop -s disable", Shows("success")),
    ("getUser -b BROKER -u shop", Shows("shop;Normal disable")),
    ("copyUser -f BROKER -t BROKER -u shop", Shows("copy user of shop;success")),
    ("listUser -b BROKER", Shows("shop;Normal disable")),
    ("createAcl -b BROKER -s User:shop -r Topic:a*,Group:g -a Pub,Sub -d Allow", Shows("success")),
    ("updateAcl -b BROKER -s User:shop -r Group:g -a Sub -i 10.0.0.0/8 -d Deny", Shows("success")),
    ("getAcl -b BROKER -s User:shop", Shows("Topic:a* [Pub, Sub];Group:g [Sub] [10.0.0.0/8] Deny")),
    ("copyAcl -f BROKER -t BROKER", Shows("copy acl of User:shop;success")),
    ("deleteAcl -b BROKER -s User:shop -r Group:g", Shows("success")),
    ("listAcl -b BROKER", Shows("User:shop Custom Topic:a*")),
    ("deleteUser -b BROKER -u shop", Shows("success")),
    ("rocksDBConfigToJson -b BROKER -t topics", ROCKSDB),
    ("checkRocksdbCqWriteProgress -c DefaultCluster -n 127.0.0.1:9876", ROCKSDB),
    ("switchTimerEngine -b BROKER -e R", ROCKSDB),
    ("getBrokerLiteInfo -b BROKER", LITE),
    // These get the same refusal, and do not print it.
    ("getParentTopicInfo -p orders", Refused("[broker-a] error")),
    ("getLiteTopicInfo -p orders -l a", Refused("[broker-a] error")),
    ("getLiteClientInfo -p orders -g billing -c a", Refused("[broker-a] error")),
    ("getLiteGroupInfo -p orders -g billing", Refused("[broker-a] error")),
    ("triggerLiteDispatch -p orders -g billing", Refused("broker-a error")),
    // These read RocketMQ's own files, which this store does not have, and ask no broker.
    ("exportMetadataInRocksDB -p store/config -t topics", Refused("RocksDB load error")),
    ("dumpCompactionLog -f store/compaction", Refused("not exist")),
    // These go on running, and so come last.
    ("startMonitoring", Silent),
    ("clusterRT -c DefaultCluster -a 2", KeepsShowing("broker-a")),
];

#[test]
#[ignore = "needs a JVM and root"]
fn every_mqadmin_command_works_or_is_refused_by_name() {
    let host = Host::alone();
    let topics = r#"[{"topicName": "listed", "readQueueNums": 3, "writeQueueNums": 3, "perm": 6}]"#;
    std::fs::write(host.path("topics.json"), topics).unwrap();
    std::fs::write(
        host.path("groups.json"),
        r#"[{"groupName": "listed", "retryMaxTimes": 7}]"#,
    )
    .unwrap();
    let _servers = single(Kind::Ours, &host, SETTINGS);
    let options = [&MODEST[..], &["-DheartbeatInterval=1000"]].concat();
    let mut shell = Speaker::start(host.java(APACHE_5, &options, "AdminShell"));
    let facts = shell.hear();
    let filled_in = |text: &str| {
        let replace = |text: String, name| text.replace(name, facts[name].as_str().unwrap());
        ["CLIENT", "UNIQUE_KEY", "OFFSET_ID"]
            .into_iter()
            .fold(text.replace("BROKER", "127.0.0.1:10911"), replace)
    };
    let mut run = |command: &str, end: &str| {
        // A command with wrong options ends the JVM, and this line then says which one it was.
        println!("mqadmin {command}");
        shell.tell(&format!("{}\t{end}", filled_in(command)));
        shell.hear()["output"].as_str().unwrap().to_owned()
    };
    let shows = |output: &str, parts: &str| {
        filled_in(parts).split(';').all(|part| output.contains(part)) && !output.contains("Exception:")
    };

    let mut failures = Vec::new();
    let mut output = String::new();
    for (command, expected) in COMMANDS {
        let command = &command.replace("LAST_WORD", output.split_whitespace().last().unwrap_or_default());
        output = run(command, if let KeepsShowing(end) = expected { end } else { "" });
        let is_right = match expected {
            Shows(parts) | KeepsShowing(parts) => shows(&output, parts),
            ComesToShow(parts) => {
                wait_until(command, || {
                    output = run(command, "");
                    shows(&output, parts)
                });
                true
            }
            Silent => output.is_empty(),
            Refused(words) => output.contains(words),
        };
        if !is_right {
            println!("{output:.1200}");
            failures.push(command.clone());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));

    let tried: BTreeSet<&str> = COMMANDS
        .iter()
        .map(|(command, _)| command.split(' ').next().unwrap())
        .collect();
    let all = facts["commands"].as_array().unwrap().iter();
    assert_eq!(tried, all.map(|name| name.as_str().unwrap()).collect());
}
