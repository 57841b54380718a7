import java.util.Properties;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.FlushDiskType;
import org.apache.rocketmq.store.config.MessageStoreConfig;

/** Starting Java's store as its broker does. */
final class Stores {
    private Stores() {
    }

    static DefaultMessageStore start(String dir, Properties settings) throws Exception {
        MessageStoreConfig config = new MessageStoreConfig();
        MixAll.properties2Object(settings, config);
        config.setFlushDiskType(FlushDiskType.valueOf(settings.getProperty("flushDiskType", "ASYNC_FLUSH")));
        config.setBrokerRole(settings.getProperty("brokerRole", "ASYNC_MASTER"));
        config.setStorePathRootDir(dir);
        config.setStorePathCommitLog(settings.getProperty("storePathCommitLog", dir + "/commitlog"));
        config.setCleanFileForciblyEnable(false);
        DefaultMessageStore store = Release.create(config);
        if (!store.load()) {
            throw new IllegalStateException("the store did not load");
        }
        store.start();
        return store;
    }

    static void awaitDispatch(DefaultMessageStore store, long logEnd) throws InterruptedException {
        while (store.getMaxPhyOffset() < logEnd || store.dispatchBehindBytes() > 0) {
            Thread.sleep(1);
        }
    }
}
