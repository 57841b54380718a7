<!-- RocketMQ's own logging takes seconds to set up, and prints as it does. -->
<configuration>
  <root level="OFF"/>
</configuration>
