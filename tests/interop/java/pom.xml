<?xml version="1.0" encoding="UTF-8"?>
<!-- Only resolves a peer's jars. The harness is compiled with javac, against each peer in turn. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>mqstore</groupId>
  <artifactId>interop</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>${peer.group}</groupId>
      <artifactId>${peer.artifact}</artifactId>
      <version>${peer.version}</version>
    </dependency>
    <dependency>
      <groupId>com.google.code.gson</groupId>
      <artifactId>gson</artifactId>
      <version>2.11.0</version>
    </dependency>
  </dependencies>
</project>
