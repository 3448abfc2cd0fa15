"""Lists the keys that slurm.conf accepts in any release from 20.11 to 26.05, from Slurm's src/common/read_config.c.

Each host's own Slurm checks the keys of its release, and the values, before a change is activated.
"""

import difflib
from collections.abc import Mapping

_CLUSTER_KEY_TEXT = """
AccountingStorageBackupHost AccountingStorageEnforce AccountingStorageExternalHost AccountingStorageHost
AccountingStorageLoc AccountingStorageParameters AccountingStoragePass AccountingStoragePort AccountingStorageTRES
AccountingStorageType AccountingStorageUser AccountingStoreFlags AccountingStoreJobComment AcctGatherEnergyType
AcctGatherFilesystemType AcctGatherInfinibandType AcctGatherInterconnectType AcctGatherNodeFreq
AcctGatherProfileType AllowSpecResourcesUsage AuthAltParameters AuthAltTypes AuthInfo AuthType BackupAddr
BackupController BatchStartTimeout BcastExclude BcastParameters BurstBufferParameters BurstBufferType CacheGroups
CertgenParameters CertgenType CertmgrParameters CertmgrType CheckpointType CliFilterParameters CliFilterPlugins
ClusterName CommunicationParameters CompleteWait ControlAddr ControlMachine CoreSpecPlugin CpuFreqDef
CpuFreqGovernors CredType CryptoType DataParserParameters DebugFlags DefaultStorageHost DefaultStorageLoc
DefaultStoragePass DefaultStoragePort DefaultStorageType DefaultStorageUser DefCPUPerGPU DefMemPerCPU DefMemPerGPU
DefMemPerNode DependencyParameters DisableRootJobs DownNodes EioTimeout EnforcePartLimits Epilog EpilogMsgTime
EpilogSlurmctld EpilogTimeout ExtSensorsFreq ExtSensorsType FairShareDampeningFactor FastSchedule
FederationParameters FirstJobId FrontendName GetEnvTimeout GpuFreqDef GresTypes GroupUpdateForce GroupUpdateTime
HashPlugin HealthCheckInterval HealthCheckNodeState HealthCheckProgram HealthCheckTimeout HttpParserType
InactiveLimit InteractiveStepOptions JobAcctGatherFrequency JobAcctGatherParams JobAcctGatherType JobCheckpointDir
JobCompHost JobCompLoc JobCompParams JobCompPass JobCompPassScript JobCompPort JobCompType JobCompUser
JobContainerType JobCredentialPrivateKey JobCredentialPublicCertificate JobFileAppend JobRequeue JobSubmitPlugins
KeepAliveTime KillOnBadExit KillWait LaunchParameters LaunchType LicenseParameters Licenses LogTimeFormat MailDomain
MailProg MaxArraySize MaxBatchRequeue MaxDBDMsgs MaxJobCount MaxJobId MaxMemPerCPU MaxMemPerNode MaxNodeCount
MaxStepCount MaxTasksPerNode MCSParameters MCSPlugin MemLimitEnforce MessageTimeout MetricsAuthUsers
MetricsParameters MetricsType MinJobAge MpiDefault MpiParams NamespaceType NodeFeaturesPlugins NodeName NodeSet
OverTimeLimit PartitionName PluginDir PlugStackConfig PowerAction PowerParameters PowerPlugin PreemptExemptTime
PreemptMode PreemptParameters PreemptType PrEpParameters PrEpPlugins PriorityCalcPeriod PriorityDecayHalfLife
PriorityFavorSmall PriorityFlags PriorityMaxAge PriorityParameters PrioritySiteFactorParameters
PrioritySiteFactorPlugin PriorityType PriorityUsageResetPeriod PriorityWeightAge PriorityWeightAssoc
PriorityWeightFairshare PriorityWeightJobSize PriorityWeightPartition PriorityWeightQOS PriorityWeightTRES
PrivateData ProctrackType Prolog PrologEpilogTimeout PrologFlags PrologSlurmctld PrologTimeout PropagatePrioProcess
PropagateResourceLimits PropagateResourceLimitsExcept RebootProgram ReconfigFlags RequeueExit RequeueExitHold
ResumeFailProgram ResumeProgram ResumeRate ResumeTimeout ResvEpilog ResvOverRun ResvProlog ReturnToService
RoutePlugin SallocDefaultCommand SbcastParameters SchedulerAuth SchedulerParameters SchedulerPort
SchedulerRootFilter SchedulerTimeSlice SchedulerType ScronParameters SelectType SelectTypeParameters SlurmctldAddr
SlurmctldDebug SlurmctldHost SlurmctldHttpAuthParameters SlurmctldLogFile SlurmctldParameters SlurmctldPidFile
SlurmctldPlugstack SlurmctldPort SlurmctldPrimaryOffProg SlurmctldPrimaryOnProg SlurmctldSyslogDebug
SlurmctldTimeout SlurmdDebug SlurmdHttpAuthParameters SlurmdLogFile SlurmdParameters SlurmdPidFile SlurmdPort
SlurmdSpoolDir SlurmdSyslogDebug SlurmdTimeout SlurmdUser SlurmSchedLogFile SlurmSchedLogLevel SlurmUser SrunEpilog
SrunPortRange SrunProlog StateSaveLocation SuspendExcNodes SuspendExcParts SuspendExcStates SuspendProgram
SuspendRate SuspendTime SuspendTimeout SwitchParameters SwitchType TaskEpilog TaskPlugin TaskPluginParam TaskProlog
TCPTimeout TLSParameters TLSType TmpFS TopologyParam TopologyPlugin TrackWCKey TreeWidth UnkillableStepProgram
UnkillableStepTimeout UrlParserType UsePAM VSizeFactor WaitTime X11Parameters
"""
_PARTITION_KEY_TEXT = """
AllocNodes AllowAccounts AllowGroups AllowQos Alternate CpuBind Default DefaultTime DefCPUPerGPU DefMemPerCPU
DefMemPerGPU DefMemPerNode DenyAccounts DenyQos DisableRootJobs Exclusive ExclusiveTopo ExclusiveUser GraceTime
Hidden LLN MaxCPUsPerNode MaxCPUsPerSocket MaxMemPerCPU MaxMemPerNode MaxNodes MaxTime MinNodes Nodes OverSubscribe
OverTimeLimit PowerDownOnIdle PreemptMode Priority PriorityJobFactor PriorityTier QOS ReqResv ResumeTimeout RootOnly
SelectTypeParameters Shared State SuspendTime SuspendTimeout Topology TRESBillingWeights
"""
_CLUSTER_KEYS = {key.lower(): key for key in _CLUSTER_KEY_TEXT.split()}
_PARTITION_KEYS = {key.lower(): key for key in _PARTITION_KEY_TEXT.split()}


def validate_cluster_keys(settings: dict[str, str]) -> dict[str, str]:
    """Return `settings`. Raise ValueError if a key is not valid at the top level of slurm.conf."""
    return _validate_keys(settings, _CLUSTER_KEYS, "a partition's settings")


def validate_partition_keys(settings: dict[str, str]) -> dict[str, str]:
    """Return `settings`. Raise ValueError if a key is not valid on a partition's line in slurm.conf."""
    return _validate_keys(settings, _PARTITION_KEYS, "gpufleet_slurm.settings")


def _validate_keys(settings: dict[str, str], valid_keys: Mapping[str, str], other_section: str) -> dict[str, str]:
    """Raise ValueError for the keys of `settings` that are not in `valid_keys`, naming the nearest key for each."""
    all_keys = _CLUSTER_KEYS | _PARTITION_KEYS
    messages = []
    for key in (key for key in settings if key.lower() not in valid_keys):
        matches = difflib.get_close_matches(key.lower(), all_keys, n=1)
        if key.lower() in all_keys:
            messages.append(f"{key} is not valid here. Move it to {other_section}.")
        elif matches:
            location = "" if matches[0] in valid_keys else f" It belongs in {other_section}."
            messages.append(f"Slurm has no setting {key}. Did you mean {all_keys[matches[0]]}?{location}")
        else:
            messages.append(f"Slurm has no setting {key}. See `man slurm.conf`.")
    if messages:
        raise ValueError(" ".join(messages))
    return settings
