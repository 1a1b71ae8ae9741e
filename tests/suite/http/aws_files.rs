//! Which server the AWS files and variables choose. A proxy on loopback takes every request, and forwards none.

use super::credentials::offload;
use super::*;

const CREDENTIALS: &str = "[default]\naws_access_key_id = of-default\naws_secret_access_key = s\n";
const SERVICES: &str = "[default]
region = fr-par
endpoint_url = http://profile.invalid
services = ours

[services ours]
s3 =
  endpoint_url = http://services.invalid
[services others]
dynamodb =
  endpoint_url = http://dynamodb.invalid
";
const AWS: &str = "s3.fr-par.amazonaws.com:443";

type Variables<'a> = &'a [(&'a str, &'a str)];

const KEYS: Variables = &[("AWS_ACCESS_KEY_ID", "of-environment"), ("AWS_SECRET_ACCESS_KEY", "s")];

/// The first request, or what the child printed instead.
async fn first_request(config: &str, variables: Variables<'_>) -> Result<Request, String> {
    let proxy = MockS3::start(|_| Behaviour::Refuse(403, "AccessDenied")).await;
    let home = tempfile::tempdir().unwrap();
    let aws = home.path().join(".aws");
    std::fs::create_dir(&aws).unwrap();
    std::fs::write(aws.join("credentials"), CREDENTIALS).unwrap();
    std::fs::write(aws.join("config"), config).unwrap();

    let mut child = this_test_again(&[]);
    child.env_clear().env("CLAIM_CHECK_TEST_CHILD", "1").env("HOME", home.path());
    for name in ["OPTION_proxy_url", "HTTP_PROXY", "HTTPS_PROXY", "AWS_EC2_METADATA_SERVICE_ENDPOINT"] {
        child.env(name, &proxy.endpoint);
    }
    child.env("AWS_METADATA_ENDPOINT", &proxy.endpoint).envs(variables.iter().copied());
    let printed = String::from_utf8(output_of(&mut child).await).unwrap();
    proxy.state.lock().requests.first().cloned().ok_or(printed)
}

#[tokio::test]
async fn the_endpoint_is_the_one_that_the_aws_cli_would_choose() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let (url, url_s3) = (("AWS_ENDPOINT_URL", "http://all.invalid"), ("AWS_ENDPOINT_URL_S3", "http://s3.invalid"));
        let ignore = "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS";
        let named = SERVICES.replace("[default]", "[profile team]");
        let ignoring = SERVICES.replace("[default]", "[default]\nignore_configured_endpoint_urls = true");
        let cases: [(&str, Variables, _); 13] = [
            (SERVICES, &[], "services.invalid"),
            (&SERVICES.replace('\n', "\r\n"), &[], "services.invalid"),
            (&named, &[("AWS_PROFILE", "team")], "services.invalid"),
            (&named, &[("AWS_DEFAULT_PROFILE", "team")], "services.invalid"),
            (&SERVICES.replace("= ours", "= others"), &[], "profile.invalid"),
            (SERVICES, &[url], "all.invalid"),
            (SERVICES, &[url, url_s3], "s3.invalid"),
            (SERVICES, &[url, url_s3, (ignore, "true")], AWS),
            (&ignoring, &[url], AWS),
            (&ignoring, &[(ignore, "false")], "services.invalid"),
            (&ignoring, &[("OPTION_endpoint", "http://option.invalid")], "option.invalid"),
            (&ignoring, &[("AWS_ENDPOINT", "http://own.invalid"), url_s3], "own.invalid"),
            ("not a profile", &[url], "all.invalid"),
        ];
        for (config, variables, host) in cases {
            let request = first_request(config, &[KEYS, variables].concat()).await.unwrap();
            assert_eq!(request.headers["host"], host, "{variables:?}\n{config}");
        }
    })
    .await;
}

#[tokio::test]
async fn the_default_profiles_server_gets_its_keys_and_not_the_instances() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let headers = first_request(SERVICES, &[]).await.unwrap().headers;
        assert_eq!(headers["host"], "services.invalid");
        assert!(headers["authorization"].contains("=of-default/") && headers["authorization"].contains("/fr-par/"));
    })
    .await;
}

#[tokio::test]
async fn the_instance_is_asked_where_the_aws_cli_would_ask_it() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let variables = [
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("AWS_METADATA_ENDPOINT", ""),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://metadata.invalid/"),
        ];
        let request = first_request("", &variables).await.unwrap();
        assert!(request.path.ends_with("//metadata.invalid/latest/api/token"), "{request:?}");
    })
    .await;
}

#[tokio::test]
async fn a_line_that_cannot_be_followed_is_named_and_nothing_is_sent() {
    deadline(async {
        if is_child() {
            return offload().await;
        }
        let cases: [(&str, _); 7] = [
            (&SERVICES.replace("= ours", "= our"), "services = our"),
            (&SERVICES.replace("  endpoint_url", "endpoint_url"), "services = ours"),
            (&SERVICES.replace("http://services", "user:hunter2@services"), "`endpoint_url` in [services ours]"),
            (&SERVICES.replace("fr-par", "fr par"), "`region`"),
            (&SERVICES.replace("region = fr-par", "hunter2"), "config on line 2"),
            ("[default]\ns3 =\n  endpoint_url = http://plugin.invalid\n", "`endpoint_url` under `s3 =`"),
            ("[default]\nuse_fips_endpoint = true\n", "use_fips_endpoint"),
        ];
        for (config, line) in cases {
            let printed = first_request(config, KEYS).await.unwrap_err();
            assert!(printed.contains("InvalidInput") && printed.contains(line), "{printed}");
            assert!(!printed.contains("hunter2"), "{printed}");
        }
    })
    .await;
}
