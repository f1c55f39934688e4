# For the Kubeflow Spark operator. Build the bundle for the image's Python, which must be 3.11 or later:
#   scripts/bundle --python-version 3.12 --python-platform x86_64-manylinux_2_28
# and add it to the image:
#   COPY dist/bundle /opt/drift
#   COPY dist/bundle/jars /opt/spark/jars
apiVersion: sparkoperator.k8s.io/v1beta2
kind: ScheduledSparkApplication
metadata:
  name: drift-spark
spec:
  schedule: "0 3 * * *"
  concurrencyPolicy: Forbid
  template:
    type: Python
    mode: cluster
    sparkVersion: 4.3.0
    image: registry.example.com/drift-spark:0.3.0
    mainApplicationFile: local:///opt/drift/run.py
    arguments: [s3a://example-lake/monitors/churn.yaml]   # s3a needs the jars named in docs/deployment.md
    restartPolicy: {type: OnFailure, onFailureRetries: 2, onFailureRetryInterval: 300}
    sparkConf:
      spark.kubernetes.driverEnv.PYTHONPATH: /opt/drift/lib
      spark.kubernetes.driver.secretKeyRef.SLACK_URL: drift-spark:slack-url
      spark.kubernetes.driver.secretKeyRef.PAGER_URL: drift-spark:pager-url
    driver: {cores: 2, memory: 2g, memoryOverhead: 2g, serviceAccount: spark}   # Python lives in the overhead
    executor: {instances: 2, cores: 4, memory: 4g}
