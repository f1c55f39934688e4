"""Starts or joins a Spark session, with its JVM and Delta's jars."""
