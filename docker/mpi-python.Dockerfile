# hadolint global ignore=DL3008,DL3033,DL3041
# Written by image-gen from mpi-python.toml. Change the recipe, not this file.
#
#   docker build --platform linux/amd64 -t IMAGE -f THIS_FILE .
#   docker run --rm -it --cap-add IPC_LOCK --device /dev/gdrdrv --device /dev/infiniband \
#     --gpus all --ipc host --network host --ulimit memlock=-1:-1 IMAGE

# What every build stage starts from.
FROM nvcr.io/nvidia/cuda:12.9.0-devel-ubuntu24.04 AS toolchain
RUN if [ "$(uname -m)" != x86_64 ]; then \
        echo "The recipe's arch is x86_64." >&2; exit 1; fi
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        bzip2 \
        ca-certificates \
        curl \
        file \
        g++ \
        gcc \
        gfortran \
        gpg \
        libc6-dev \
        libgfortran5 \
        libgomp1 \
        make \
        pkg-config \
    && rm -rf /var/lib/apt/lists/*

# The repository doca, with no key but its own.
FROM toolchain AS doca-repository
WORKDIR /opt/image-gen/build/doca-repository
RUN curl -fsSL --retry 3 --proto '=https' -o key \
        https://linux.mellanox.com/public/repo/doca/public_keys/nvidia-doca-rpm-gpg-public-key.asc \
    && mkdir -m 700 gnupg \
    && gpg --batch --no-autostart --homedir gnupg --import key \
    && gpg --batch --no-autostart --homedir gnupg --armor --export 70454E6BF5D9C2D3B78709E8DC726C5E41B9CC50 \
        > key.asc \
    && { test -s key.asc \
        || { echo 'The key of doca has another fingerprint.' >&2; exit 1; }; } \
    && install -D -m 644 key.asc /etc/apt/keyrings/image-gen-doca.asc \
    && printf '%s\n' \
        'deb [signed-by=/etc/apt/keyrings/image-gen-doca.asc] https://linux.mellanox.com/public/repo/doca/3.3.0/ubuntu24.04/x86_64 ./' \
        > /etc/apt/sources.list.d/image-gen-doca.list \
    && printf '%s\n' \
        'Package: *' \
        'Pin: origin linux.mellanox.com' \
        'Pin-Priority: 600' \
        > /etc/apt/preferences.d/image-gen-doca

# Python 26.3.2-3
FROM toolchain AS python
WORKDIR /opt/image-gen/build/python
RUN curl -fsSL --retry 3 --proto '=https' -o Miniforge3-26.3.2-3-Linux-x86_64.sh \
        https://github.com/conda-forge/miniforge/releases/download/26.3.2-3/Miniforge3-26.3.2-3-Linux-x86_64.sh \
    && echo '848194851a98903134187fbb4ab50efe87b003e0c0f808f97644b7524a62bf2c  Miniforge3-26.3.2-3-Linux-x86_64.sh' \
        > Miniforge3-26.3.2-3-Linux-x86_64.sh.sha256 \
    && sha256sum -c Miniforge3-26.3.2-3-Linux-x86_64.sh.sha256
RUN printf '%s\n' \
        @EXPLICIT \
        'conda-forge/linux-64/libzlib-1.3.2-h25fd6f3_3.conda#eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736' \
        'conda-forge/linux-64/libgomp-16.2.0-he0feb66_7.conda#92a0bb350c7be6a4eedcb4e111c60aefd176018e6b1c009a6e025dbe9bbcd758' \
        'conda-forge/linux-64/zstd-1.5.7-hb78ec9c_7.conda#47d682b9f6d6ec9eb1a6e6c3e75ea6273e899e78fb7fc59f81d39745009fbc60' \
        'conda-forge/linux-64/_openmp_mutex-4.5-20_gnu.conda#1dd3fffd892081df9726d7eb7e0dea6198962ba775bd88842135a4ddb4deb3c9' \
        'conda-forge/linux-64/ld_impl_linux-64-2.46.1-default_hbd61a6d_103.conda#901649b1edbe841fd4ee7e2d491a05184ed540eb01cdae506872f344babc1d28' \
        'conda-forge/linux-64/libgcc-16.2.0-ha9f2e26_7.conda#e031634c3a928f9594eba868bc46ef5230d6571a364a0c63215b06c4563bfcea' \
        'conda-forge/linux-64/libev-4.33-h280c20c_3.conda#e4418f68d01a6307c4431b585c71b584f40189877364e542ee87deb777f5e85b' \
        'conda-forge/linux-64/c-ares-1.34.8-hebe6cf0_2.conda#9c37cc233238adf366ea75b0e845662a5be07ceadf62e458183516369340274b' \
        'conda-forge/linux-64/libiconv-1.18-h0cb94f2_3.conda#f943117edb9cd4d9c61cc972eee5a34291dc55ea7a6e9e38da104995841cbcb6' \
        'conda-forge/linux-64/keyutils-1.6.3-h7cc23a3_1.conda#dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963' \
        'conda-forge/linux-64/lzo-2.10-hebe6cf0_1003.conda#a0a1400198e5302d8367f2ed53437ee3cc41dbc463cb481921ce765578780b7a' \
        'conda-forge/linux-64/reproc-14.2.8.post0-hee9eb32_0.conda#fc23277984a1bfff6edfaf4956484f3daa2f6271035050480eddb3c4c9076d46' \
        'conda-forge/linux-64/tk-8.6.13-noxft_h1df4ec4_4.conda#a1a241d172c1ccab067ba245206dd048bc3c2d1b84504b53c9468e99adfc16a1' \
        'conda-forge/linux-64/ncurses-6.6-hdb14827_1.conda#5d46557214ed184381dafe835b7c94a474a1c3b307a08a250b1ea4779b44ffb3' \
        'conda-forge/linux-64/libsqlite-3.54.1-h0737f62_100.conda#107ba2f9134b45a6fdaf8d2485f432e3a643fdfaf711a325d0c9139b580b3523' \
        'conda-forge/linux-64/libnsl-2.0.1-hb9d3cd8_1.conda#927fe72b054277cde6cb82597d0fcf6baf127dcbce2e0a9d8925a68f1265eef5' \
        'conda-forge/linux-64/liblzma-5.8.3-hb03c661_1.conda#9787df8c22a59c9a70d3e5a10db9ad663485e75e9ccc3f09bd092cb7b95e0dab' \
        'conda-forge/linux-64/libffi-3.7.0-h81df57d_1.conda#c8c7583ef063bc3c430f1d48298e5ad24f796a35c22ed5b14183325825a61106' \
        'conda-forge/linux-64/bzip2-1.0.8-hda65f42_10.conda#1a0d382c515ebf55f8ee1f38c8b81bc95af5c2acc42ad53b66bc5df932032f96' \
        'conda-forge/linux-64/libstdcxx-16.2.0-h934c35e_7.conda#fa7018298629fc429971fffd6ecba3d27a7b02e4e890d6a93ea01ffebe8cb745' \
        'conda-forge/linux-64/libxcrypt-4.4.38-h280c20c_0.conda#f7e9292dd219a6435bbb1223da9586c3e70d66d169c5a92f08db3f2127df04e9' \
        'conda-forge/linux-64/libuuid-2.42.4-hcfc3c73_0.conda#f34b8d1de9a2bf62476d8608057d9b8a918d97444236dc53a47128f2fae79041' \
        'conda-forge/linux-64/libpython-3.12.15-ha57cdbe_2_cpython.conda#37017ac4a784c50f1fc73c7b0eb090c7f29f4541c9014c4b4e10daa275488fdd' \
        'conda-forge/linux-64/libexpat-2.8.5-hd2095e1_0.conda#6de73033a7c5f712c9c5a54124e4581e025691029835e5bceaf10a333a7e7bc0' \
        'conda-forge/linux-64/libedit-3.1.20260512-pl5321h373387f_0.conda#45301f14f4eb66da57cfaf2d265f3eeee73f8b07e99614ee3afc5b26eea91126' \
        'conda-forge/linux-64/readline-8.3-hd6e31c0_1.conda#01b3fe073a66e321970d09e04b388708f8cbdca5cdfbfcb7c9eeb470ad10383d' \
        'conda-forge/linux-64/libxml2-16-2.15.4-hbdfff7e_1.conda#642d5d650a5f877a13ca60b720ae88643a145a30fb7a1065fd96c370595a5e2c' \
        'conda-forge/linux-64/lz4-c-1.10.0-hee9eb32_2.conda#b8c0e930183e6b7f83cd35ace102f2b8c2f0faae41dc05255dc72f247dfc556a' \
        'conda-forge/linux-64/yaml-cpp-0.8.0-h54a6638_1.conda#425808ebd2a20bfc460995293995e1fa0510e93c300535e2ec3622bd3d84288c' \
        'conda-forge/linux-64/libsolv-0.7.39-h72ddc62_1.conda#c55a7242db95609b6f0b56b49ef2f5c1796060c0a221bbca3d61fbe19bf05add' \
        'conda-forge/linux-64/fmt-12.1.0-h76c4fd7_1.conda#25d14a197601fdd616f2e501431b52887e69b31e7defbc1679381d718357ceb7' \
        'conda-forge/linux-64/cpp-expected-1.3.1-h171cf75_1.conda#6a905f317b93104444dc74875933a7cdf65fa14ae05dd6485ece6ffd9d0b5e89' \
        'conda-forge/linux-64/reproc-cpp-14.2.8.post0-h1c70be6_0.conda#86baa58c2aa797fc9c60d8dac7c9b084651464fcad2c6a2bea8036fcc1d3dd7d' \
        'conda-forge/linux-64/simdjson-4.2.4-hb700be7_0.conda#ffe0c49e65486b485e66c7e116b1782189c970c16cb2fe9710a568e44bb9ede3' \
        'conda-forge/linux-64/libxml2-2.15.4-ha7a5771_1.conda#ef0f51a53d5f5d8a0aa8a71115a36b1bb3cd3ac95d65ced2cbfec7f1f08229b0' \
        'conda-forge/linux-64/spdlog-1.17.0-hb6aa676_2.conda#5fca627690d56c6f87a9dabafceee54cb75d7da392309bb080333948c048365a' \
        'conda-forge/noarch/tzdata-2026c-h151e31d_0.conda#b928c30ddcb0e3f544c6eade8352737e6e610e263276b90232db6a578ef899d8' \
        'conda-forge/noarch/ca-certificates-2026.10.18-hbd8a1cb_0.conda#d65aa0c8990f34e1e86e6b505c8a149fea6cfbfcccef087a77c0bcb0b4fbe159' \
        'conda-forge/noarch/nlohmann_json-abi-3.12.0-h0f90c79_2.conda#30d271dd63391e053aa3c393c5d93fb622dec5d50a64107171ee28242660608e' \
        'conda-forge/noarch/python_abi-3.12-9_cp312.conda#ee9c2922e07afc85fc82d5fa82c9ac2c79da3be3283a5e17bf2f2ae38dbd02fb' \
        'conda-forge/noarch/pybind11-abi-11-hc364b38_1.conda#9e7fe12f727acd2787fb5816b2049cef4604b7a00ad3e408c5e709c298ce8bf1' \
        'conda-forge/linux-64/openssl-3.6.5-h781a0a9_0.conda#9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c' \
        'conda-forge/linux-64/libssh2-1.11.1-h6154650_1.conda#7e463000fa1cba3f3a6597b776f6ab301d425a96e3bc20d0d9d76a3b9f237aa3' \
        'conda-forge/linux-64/libnghttp2-1.68.1-h74cf4be_1.conda#11a2f54a6f391e25738bce0023e6ef499600147bbcf21c1fa69d2e251b03cc6a' \
        'conda-forge/linux-64/krb5-1.22.2-hbc21106_2.conda#2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4' \
        'conda-forge/linux-64/libarchive-3.8.9-gpl_h3152399_101.conda#bfae027a67d02325cd6b75edd60beb67cf24483af9df0ae9ef74d4438e41c806' \
        'conda-forge/linux-64/python-3.12.15-h5f976f7_2_cpython.conda#f8a38c33f627c68e35d02cc5a11eff25eadb853791ac40bf9cc569315d25bc54' \
        'conda-forge/linux-64/libcurl-8.21.0-hcf29cc6_1.conda#7d243f45a48f62cb8e3b871dd336137fe0fb90094a191756fb553508837f6338' \
        'conda-forge/linux-64/libmamba-2.5.0-hd28c85e_0.conda#ca2d384f30e1582b7c6ae9f1406fb51f993e44c92799e3cabf2130f69c7261d5' \
        'conda-forge/linux-64/libmamba-spdlog-2.5.0-h12fcf84_0.conda#75deca8004690aed0985845f734927e48aa49a683ee09b3d9ff4e22ace9e4a8e' \
        'conda-forge/linux-64/mamba-2.5.0-h9835478_0.conda#f3dc558be3564dde9dd85178c080940af6f7e7d2c6abe14508689fd71e4e3a17' \
        'conda-forge/noarch/packaging-26.3-pyhc364b38_0.conda#c432626b16768b8dab228bfb706f7060c2d462a21c516d240f68f2f902b5a044' \
        'conda-forge/noarch/setuptools-84.0.0-pyh332efcf_0.conda#9e200ee5f9ff19a4d94e4b51c4856d53dec849f91032f345cf0c6bc3d51a7183' \
        'conda-forge/noarch/wheel-0.48.0-pyhd8ed1ab_0.conda#ba64b29b6d418024cb565081a1799262cb2780d2534ff4c14f76aa858c4286cd' \
        'conda-forge/noarch/pip-26.2.1-pyh8b19718_0.conda#c205bae42eb11b364fe3663a817cbcbc20a8ef544c6b2ff6f391013487117259' \
        'conda-forge/noarch/sniffio-1.3.1-pyhd8ed1ab_2.conda#dce518f45e24cd03f401cb0616917773159a210c19d601c5f2d4e0e5879d30ad' \
        'conda-forge/noarch/zipp-4.1.1-pyh5ded981_0.conda#3aa601ef121f42dcb79400375e72f833ddc68bc6243f3e5535168b2d69cc9c70' \
        'conda-forge/noarch/tomli-2.5.0-pyh5ded981_0.conda#93b6f517fb7adff00b62be02b798d384a1b34d0e368fdb576fb248bcb3bb9ec7' \
        'conda-forge/noarch/colorama-0.4.6-pyhd8ed1ab_1.conda#ab29d57dc70786c1269633ba3dff20288b81664d3ff8d21af995742e2bb03287' \
        'conda-forge/noarch/cached_property-2.0.1-pyhcf101f3_0.conda#4bd96dab5a434e4ee59fb6910cae704d4c5b453907d4886272a9943d37e42b6f' \
        'conda-forge/noarch/pysocks-1.7.1-pyha55dd90_7.conda#ba3b032fa52709ce0d9fd388f63d330a026754587a2f461117cac9ab73d8d0d8' \
        'conda-forge/noarch/hyperframe-6.1.0-pyhd8ed1ab_0.conda#77af6f5fe8b62ca07d09ac60127a30d9069fdc3c68d6b256754d0ffb1f7779f8' \
        'conda-forge/noarch/hpack-4.2.0-pyhd8ed1ab_0.conda#fdcea5d7cb314485d3907192ef024c704311548c5b0cbeb390cd1951051e29d2' \
        'conda-forge/noarch/typing_extensions-4.16.0-pyhcf101f3_0.conda#2d888f90af0686044882c74193ec80a90ec1943145d94a7b1b048958acda1848' \
        'conda-forge/noarch/certifi-2026.10.18-pyhd8ed1ab_1.conda#73d5de1c8e6f19fa6e4917da64f68870ed5642061b60811d1d08232ea4387673' \
        'conda-forge/noarch/idna-3.20-pyh5ded981_0.conda#e044b1ec829e2e24f971fa3f3408eb26f1db836e521a58f08b0fd9a03fee47be' \
        'conda-forge/noarch/cpython-3.12.15-py312hd8ed1ab_2.conda#69444bf2d39b7385194cf3481ed1910f39a5d0c86c8f6ca3884e761f6e6dedee' \
        'conda-forge/noarch/truststore-0.10.5-pyh5ded981_0.conda#4c7ef6ecf5304b1b2f6ead87b6b4baf4b47df3183915c60fe4d186fbe76388bc' \
        'conda-forge/noarch/pluggy-1.7.0-pyh5ded981_0.conda#34c40106bc3172b3a47656e84837e13a5d4829d413d65f30fb214e7568a09cea' \
        'conda-forge/noarch/platformdirs-4.13.0-pyh5ded981_0.conda#e75e5e85e0039c77f8b707baa862f029f25a582ff158bcae36cf361a409eaf59' \
        'conda-forge/noarch/distro-1.9.0-pyhd8ed1ab_1.conda#5603c7d0321963bb9b4030eadabc3fd7ca6103a38475b4e0ed13ed6d97c86f4e' \
        'conda-forge/noarch/python-installer-1.0.1-pyh332efcf_0.conda#9c18fa1ebd0c839b6ea12e99d510a0968c2288cc423185cb34bf7332b97684e9' \
        'conda-forge/noarch/boltons-26.2.0-pyhd8ed1ab_0.conda#8fd76dc72d31a8688159039cfbb17eabe21c65792a96b5245be04e5887c2291c' \
        'conda-forge/noarch/archspec-0.2.6-pyhd8ed1ab_0.conda#de2753aa37f1328171be054c93668f6efc14a0b32d3321139a92e09e23292a98' \
        'conda-forge/noarch/tqdm-4.70.1-pyhfa0c392_0.conda#7c40c84de3de3624c2a753496122dbb880903c796d183e9d4be6c15c310c4bab' \
        'conda-forge/noarch/frozendict-2.4.7-pyh851646a_2.conda#32b75b9a3097c4156ba5070739bbfdcc0bc23890c0faa0dbff569ecb16b8f44f' \
        'conda-forge/noarch/importlib-metadata-9.0.1-pyhcf101f3_0.conda#95a074a7d3f58b3494c068d4789c364dcb591c56b70ca6b12f149a540f9aeea4' \
        'conda-forge/noarch/pyproject_hooks-1.3.3-pyhd8ed1ab_0.conda#bb2aebd9f3f3f67c8389fdb5a94e3e8c9325803e00e3b1baaeef22da86e4fe2f' \
        'conda-forge/noarch/cached-property-2.0.1-pyhcf101f3_0.conda#39358005c3cc44d8315ed79789b18a960d69365be979970cc6bae8f7a6177703' \
        'conda-forge/noarch/h2-4.4.1-pyhcf101f3_0.conda#307dd6ec90140c3cf4171071b0e5e870abec314f4565c1edd5bc433e942cdcc0' \
        'conda-forge/noarch/h11-0.16.0-pyhcf101f3_1.conda#96cac6573fd35ae151f4d6979bab6fbc90cb6b1fb99054ba19eb075da9822fcb' \
        'conda-forge/noarch/typing-extensions-4.16.0-h69aa097_0.conda#b141933ece3518f6d7b75dfb59451e2f26b405a44c18e2518a83e9a02e09315c' \
        'conda-forge/noarch/typing-inspection-0.4.4-pyhcf101f3_0.conda#293c66b208468d186a94ff486c2ffbf67859a2bde8c88e965fc9d06c517191b2' \
        'conda-forge/noarch/anyio-4.15.1-pyh5ded981_1.conda#fc25a84c9c1ad4b48c136ad2363100e8b0faa3b0ab8985e61c9c8fa0b3431945' \
        'conda-forge/noarch/python-gil-3.12.15-hd8ed1ab_2.conda#5369e1ec176100bb10ba6ec38cab261347ea470d95788e52e6008d1a7605165d' \
        'conda-forge/noarch/python-build-1.6.1-pyhc364b38_0.conda#28100eda1e92e786c25753d0ea9def9375d692726d2c76444a040be686b4dd9a' \
        'conda-forge/noarch/annotated-types-0.8.0-pyhd8ed1ab_0.conda#b8fcb994134d3918d1c64a9d62f4168ff85d5bfb89e698102fe4ed679fe0df24' \
        'conda-forge/noarch/httpcore-1.0.9-pyh29332c3_0.conda#04d49cb3c42714ce533a8553986e1642d0549a05dc5cc48e0d43ff5be6679a5b' \
        'conda-forge/noarch/_python_abi3_support-1.0-hd8ed1ab_3.conda#2a7204314663eeda5dec482a956f0e2eaf289bd5b9953eaaaad0e81aa64638f2' \
        'conda-forge/noarch/httpx-0.28.1-pyhd8ed1ab_0.conda#cd0f1de3697b252df95f98383e9edb1d00386bfdd03fdf607fa42fe5fcb09950' \
        'conda-forge/linux-64/libmambapy-2.5.0-py312h1ca65c7_0.conda#6dbcc988eb061add6fa16fc3145259fcae54b98d1361ae28a216324bba12ca15' \
        'conda-forge/linux-64/markupsafe-3.0.4-py312h8b7ec3f_1.conda#a032b34f0c8e63ddb28714ec42f02f51cd6007d64b15a8269873574abe322931' \
        'conda-forge/linux-64/brotli-python-1.2.1-py312he9c40d5_0.conda#eaefe3a5d0dc0e586b38ea943c406b768cd4fa5886c424f88039526fc31ab62e' \
        'conda-forge/linux-64/ruamel.yaml.clib-0.2.15-py312h1b36aeb_5.conda#aa66c32c339873a147da91adc07c7f09fb818dc4c9d86d1173bbef00ad136f5d' \
        'conda-forge/linux-64/pycosat-0.6.6-py312h4c3975b_3.conda#4e8db35a8bae47b64abfff65cb69cdf364010e2543829147d44a8604eaafc4dc' \
        'conda-forge/linux-64/msgpack-python-1.2.3-py312h9be0db6_0.conda#46b34715512392aec0478da2b973f88d9340493f82cf7a610918b049b15e31b8' \
        'conda-forge/linux-64/menuinst-2.4.2-py312h7900ff3_0.conda#7ca3df15b6b23a1b444d768e01a592ae7caa1a5614ba0d6bd909cedc00615e5b' \
        'conda-forge/linux-64/backports.zstd-1.8.0-py312h3f22e6b_0.conda#cc868eb4cf1fba1b4ff6686250136d0cf4cfedec9b4029b6e3b3f592da1cac97' \
        'conda-forge/linux-64/pydantic-core-2.50.1-py312hc767a74_0.conda#f8efd457003b59e0872236e537d7fd13ed8d49f8b9b65a364ee3501406db1a15' \
        'conda-forge/linux-64/py-rattler-0.26.0-py311hc91d8b8_0.conda#e3faa2431791a589e32a53c70f76f79a22846ddccf0ee243f813ed2aaa537d99' \
        'conda-forge/linux-64/charset-normalizer-3.5.2-h1114479_0.conda#e4f04b45d68716fcc47c808aeacbf165f6f295fb91bd20b91aa38942b8d2cdc6' \
        'conda-forge/noarch/conda-libmamba-solver-26.7.0-pyhcf101f3_0.conda#b7cc67470a361330edd8d9e331cafd4807dd77bc766ca197a3783ed3db66dfeb' \
        'conda-forge/noarch/jinja2-3.1.6-pyhcf101f3_1.conda#fc9ca7348a4f25fed2079f2153ecdcf5f9cf2a0bc36c4172420ca09e1849df7b' \
        'conda-forge/noarch/ruamel.yaml-0.19.1-pyhcf101f3_0.conda#b48bebe297a63ae60f52e50be328262e880702db4d9b4e86731473ada459c2a1' \
        'conda-forge/noarch/urllib3-2.8.0-pyhd8ed1ab_0.conda#c5511c190ab55168ca412f3c54592fbf677ae6250784cb72b227a7cf3f538f7d' \
        'conda-forge/noarch/conda-package-streaming-0.13.0-pyhd8ed1ab_0.conda#af3b666ea6043a146901cd151d6201126bbe19af8307b58fb175015e3710064c' \
        'conda-forge/noarch/pydantic-2.14.1-pyh5ded981_0.conda#d7cbe20d76f3803e7c36cf6fb42f1a8ce7c74b89f4e9efd678b5353685602621' \
        'conda-forge/noarch/requests-2.34.2-pyhcf101f3_0.conda#1715246b19c9f85ee022933b4845f2fc14ac9184981b7b7d9b728bec8e9588da' \
        'conda-forge/noarch/unearth-0.18.3-pyhd8ed1ab_0.conda#00a56cdd16bf3a398f6e87d7696c92a3012d823b8e42ba7d3bda2ec2fa5d8947' \
        'conda-forge/noarch/conda-package-handling-2.6.0-pyh5ded981_0.conda#34b3c276e8426d851c62b905014ef4c05cfcc090f052d7ec4da1dda53e10bc57' \
        'conda-forge/linux-64/conda-26.7.3-py312h20c3967_0.conda#39559ebffce2df36b37d6489e47911d934ebae67eee3c03dfc0ad35e1f7fb4b4' \
        'conda-forge/noarch/conda-lockfiles-0.2.2-pyhd8ed1ab_0.conda#d5ab401d80ae2d0782e2ad27f44d25b2f9476e7469f28bec6c99d2da37ac7fac' \
        'conda-forge/noarch/conda-self-0.3.0-pyhd8ed1ab_0.conda#ba6e0a634471934a5d2e4ef264c0ff012c8be9c4d0e9dafb5ad7abdf57fa199a' \
        'conda-forge/noarch/conda-index-0.13.0-pyh5ded981_0.conda#3629dea4698cf120bb62ac9b6908c9182902a62d743f7d81bb8ecfb42d45fcbe' \
        'conda-forge/noarch/conda-pypi-0.13.0-pyh5ded981_0.conda#b95c9f3be8859b37433520f95fe5c0d788c1dc089b295bb23f9824176ceaf509' \
        'conda-forge/noarch/conda-rattler-solver-0.2.0-pyh5ded981_0.conda#2b458c32b2380f02a4462524a28300d53f885c5dcc07cfa4660ed0e60c253009' \
        > packages.txt \
    && bash Miniforge3-26.3.2-3-Linux-x86_64.sh -b -p "$PWD/miniforge" \
    && server="$(miniforge/bin/conda config --show channel_alias)" \
    && sed -i "s,^conda-forge/,${server#* }/&," packages.txt \
    && miniforge/bin/conda create -y -p /opt/python --file packages.txt \
    && cp miniforge/.condarc /opt/python \
    && /opt/python/bin/conda clean -afy

# GDRCopy 2.5.1
FROM toolchain AS gdrcopy
WORKDIR /opt/image-gen/build/gdrcopy
RUN curl -fsSL --retry 3 --proto '=https' -o v2.5.1.tar.gz \
        https://github.com/NVIDIA/gdrcopy/archive/v2.5.1.tar.gz \
    && echo 'c6d5ebb7dabb89d798f27609511735595004da73af28d93ac041bb5290c4cbec  v2.5.1.tar.gz' \
        > v2.5.1.tar.gz.sha256 \
    && sha256sum -c v2.5.1.tar.gz.sha256 \
    && tar -xf v2.5.1.tar.gz --strip-components=1 --no-same-owner
RUN mkdir -p /opt/gdrcopy/include /opt/gdrcopy/lib \
    && make prefix=/opt/gdrcopy lib lib_install

# Slurm PMI2 24.11.6
FROM toolchain AS slurm-pmi2
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        perl \
        python3 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/image-gen/build/slurm-pmi2
RUN curl -fsSL --retry 3 --proto '=https' -o slurm-24-11-6-1.tar.gz \
        https://github.com/SchedMD/slurm/archive/slurm-24-11-6-1.tar.gz \
    && echo '282708483326f381eb001a14852a1a82e65e18f37b62b7a5f4936c0ed443b600  slurm-24-11-6-1.tar.gz' \
        > slurm-24-11-6-1.tar.gz.sha256 \
    && sha256sum -c slurm-24-11-6-1.tar.gz.sha256 \
    && tar -xf slurm-24-11-6-1.tar.gz --strip-components=1 --no-same-owner
RUN ./configure --prefix=/opt/slurm-pmi2 --disable-static --without-munge \
    && make -C contribs/pmi2 install-strip

# UCX 1.20.1
FROM toolchain AS ucx
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        ibverbs-utils \
        libibmad-dev \
        libibmad5 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma-dev \
        librdmacm-dev \
        librdmacm1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
ENV CPATH="/opt/gdrcopy/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/gdrcopy${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/gdrcopy/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/gdrcopy/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' /opt/gdrcopy/lib > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/ucx
RUN curl -fsSL --retry 3 --proto '=https' -o ucx-1.20.1.tar.gz \
        https://github.com/openucx/ucx/releases/download/v1.20.1/ucx-1.20.1.tar.gz \
    && echo '545c419a7b5e04643cb8bff5a19b3b5071a8f8f0605f1e8efb36f8f3d7bfb9d3  ucx-1.20.1.tar.gz' \
        > ucx-1.20.1.tar.gz.sha256 \
    && sha256sum -c ucx-1.20.1.tar.gz.sha256 \
    && tar -xf ucx-1.20.1.tar.gz --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/ucx \
        --disable-assertions \
        --disable-debug \
        --disable-doxygen-doc \
        --disable-logging \
        --disable-optimizations \
        --disable-params-check \
        --disable-static \
        --enable-mt \
        --with-rdmacm=/usr \
        --with-verbs=/usr \
        --with-cuda=/usr/local/cuda \
        --with-gdrcopy=/opt/gdrcopy \
        --without-rocm \
        --without-go \
        --without-java \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/ucx -name '*.la' -delete

# Open MPI 4.1.8
FROM toolchain AS openmpi
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        ibverbs-utils \
        libgomp1 \
        libibmad-dev \
        libibmad5 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        perl \
        python3 \
        zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=slurm-pmi2 /opt/slurm-pmi2 /opt/slurm-pmi2
COPY --from=ucx /opt/ucx /opt/ucx
ENV PATH="/opt/ucx/bin:$PATH" \
    CPATH="/opt/ucx/include:/opt/slurm-pmi2/include:/opt/gdrcopy/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/ucx:/opt/slurm-pmi2:/opt/gdrcopy${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/ucx/lib:/opt/slurm-pmi2/lib:/opt/gdrcopy/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/ucx/lib/pkgconfig:/opt/slurm-pmi2/lib/pkgconfig:/opt/gdrcopy/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/gdrcopy/lib \
        /opt/slurm-pmi2/lib \
        /opt/ucx/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig
WORKDIR /opt/image-gen/build/openmpi
RUN curl -fsSL --retry 3 --proto '=https' -o openmpi-4.1.8.tar.bz2 \
        https://download.open-mpi.org/release/open-mpi/v4.1/openmpi-4.1.8.tar.bz2 \
    && echo '466f68e3132a1dc02710cc2011fafced8336d98359fa2dae4dddcfd5719f12a9  openmpi-4.1.8.tar.bz2' \
        > openmpi-4.1.8.tar.bz2.sha256 \
    && sha256sum -c openmpi-4.1.8.tar.bz2.sha256 \
    && tar -xf openmpi-4.1.8.tar.bz2 --strip-components=1 --no-same-owner
RUN ./configure \
        --prefix=/opt/openmpi \
        --disable-oshmem \
        --disable-static \
        --enable-mca-no-build=btl-uct \
        --enable-mpi-fortran \
        --with-hwloc=internal \
        --with-libevent=internal \
        --with-pmix=internal \
        --with-slurm \
        --with-cuda=/usr/local/cuda \
        --without-ofi \
        --with-ucx=/opt/ucx \
        --enable-mpirun-prefix-by-default \
        --without-verbs \
        --with-pmi=/opt/slurm-pmi2 \
    && make -j"$(nproc)" \
    && make install-strip \
    && find /opt/openmpi -name '*.la' -delete \
    && rm -rf /opt/openmpi/share/doc /opt/openmpi/share/man

# mpi4py 4.1.1
FROM toolchain AS mpi4py
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ibverbs-providers \
        ibverbs-utils \
        libgomp1 \
        libibmad-dev \
        libibmad5 \
        libibumad-dev \
        libibumad3 \
        libibverbs-dev \
        libibverbs1 \
        libnuma1 \
        librdmacm-dev \
        librdmacm1 \
        openssh-client \
    && rm -rf /var/lib/apt/lists/*
COPY --from=python /opt/python /opt/python
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=slurm-pmi2 /opt/slurm-pmi2 /opt/slurm-pmi2
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/ucx/bin:/opt/python/bin:$PATH" \
    CPATH="/opt/openmpi/include:/opt/ucx/include:/opt/slurm-pmi2/include:/opt/gdrcopy/include${CPATH:+:$CPATH}" \
    CMAKE_PREFIX_PATH="/opt/openmpi:/opt/ucx:/opt/slurm-pmi2:/opt/gdrcopy${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}" \
    LIBRARY_PATH="/opt/openmpi/lib:/opt/ucx/lib:/opt/slurm-pmi2/lib:/opt/gdrcopy/lib${LIBRARY_PATH:+:$LIBRARY_PATH}" \
    PKG_CONFIG_PATH="/opt/openmpi/lib/pkgconfig:/opt/ucx/lib/pkgconfig:/opt/slurm-pmi2/lib/pkgconfig:/opt/gdrcopy/lib/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
RUN printf '%s\n' \
        /opt/gdrcopy/lib \
        /opt/slurm-pmi2/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig \
    && ln -sf /opt/python/etc/profile.d/conda.sh /etc/profile.d/conda.sh
WORKDIR /opt/image-gen/build/mpi4py
RUN requirements="$(mktemp)" \
    && printf '%s\n' \
        'cython==3.3.2 --hash=sha256:15aec2b43368e9781a80e7e52ff470ffda8d93e1f115a47467b14fe189af1536 --hash=sha256:93ebae3f7d1cd0ce5e49cdc8df2e83c54596fe2f1971767738efb78f43e4032b' \
        'packaging==26.4 --hash=sha256:81383611a09c1bc0b08b76e0fd5829d7c6824c65b27a6aee339da133f4233ea2' \
        'setuptools==84.2.1 --hash=sha256:ca140b45d5325a9478f880e351484f62fef15f336462e449ca0c03c873d589c2' \
        'wheel==0.48.0 --hash=sha256:3217dcc807155e45db462d7ef2431f5ddda0d7273b700d05a67b271ceb1287ab' \
        > "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w "$PWD-wheels" --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip install --no-cache-dir --no-deps --no-index \
        --target "$PWD-python" "$PWD-wheels"/*.whl \
    && rm -f /opt/python/compiler_compat/ld \
    && echo 'mpi4py==4.1.1 --hash=sha256:eb2c8489bdbc47fdc6b26ca7576e927a11b070b6de196a443132766b3d0a2a22' \
        > requirements.txt \
    && PATH="$PWD-python/bin:$PATH" PYTHONPATH="$PWD-python" python3 -m pip wheel --no-cache-dir \
        --no-build-isolation --no-deps --no-binary mpi4py --require-hashes \
        -r requirements.txt -w /opt/image-gen/staged/mpi4py
# buildah 1.28 mounts a cached stage as it was before its last instruction.
WORKDIR /

# The image itself.
# image-gen ignore=devel-base
FROM nvcr.io/nvidia/cuda:12.9.0-devel-ubuntu24.04 AS runtime
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=doca-repository /etc/apt/keyrings/image-gen-doca.asc /etc/apt/keyrings/image-gen-doca.asc
COPY --from=doca-repository /etc/apt/sources.list.d/image-gen-doca.list /etc/apt/sources.list.d/image-gen-doca.list
COPY --from=doca-repository /etc/apt/preferences.d/image-gen-doca /etc/apt/preferences.d/image-gen-doca
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cuda-cudart-dev-12-9 \
        file \
        g++ \
        gcc \
        gfortran \
        ibverbs-providers \
        ibverbs-utils \
        libc6-dev \
        libgfortran5 \
        libgomp1 \
        libibmad5 \
        libibumad3 \
        libibverbs1 \
        libnuma1 \
        librdmacm1 \
        make \
        openssh-client \
        pkg-config \
    && rm -rf /var/lib/apt/lists/*
COPY --from=python /opt/python /opt/python
COPY --from=gdrcopy /opt/gdrcopy /opt/gdrcopy
COPY --from=slurm-pmi2 /opt/slurm-pmi2 /opt/slurm-pmi2
COPY --from=ucx /opt/ucx /opt/ucx
COPY --from=openmpi /opt/openmpi /opt/openmpi
ENV PATH="/opt/openmpi/bin:/opt/ucx/bin:/opt/python/bin:$PATH"
RUN printf '%s\n' \
        /opt/gdrcopy/lib \
        /opt/slurm-pmi2/lib \
        /opt/ucx/lib \
        /opt/openmpi/lib \
        > /etc/ld.so.conf.d/00-image-gen.conf \
    && ldconfig \
    && ln -sf /opt/python/etc/profile.d/conda.sh /etc/profile.d/conda.sh
RUN requirements="$(mktemp)" \
    && printf '%s\n' \
        'cupy-cuda12x==14.2.0 --hash=sha256:0d3205b1ac1093b6019530ba3b7f7080e2283820f452f0c543a3560d58e0b9bf --hash=sha256:5fe2366cc5c61a7ee4a527ce1e8951cb89092d0fb0b5830623cf114d1942c585 --hash=sha256:f82141761f2c81905d49387464ae29438887956d99063381c93a1d5d1b7d32e8 --hash=sha256:efc1da23505e88d9834a3ddd3c00352c34e58e301f512d9dd593cc4bfbbdf7dc --hash=sha256:db802e4b9a85ed84fd3e84790586c06e808ee45e0214cd4e80734c09fcf93073 --hash=sha256:8cbbd48c9cfd6b78d0a833ebbafda3e1b057c38d6acc3c6e54de0735a7364e27' \
        > "$requirements" \
    && python3 -m pip install --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && wheels="$(mktemp -d)" \
    && requirements="$(mktemp)" \
    && printf '%s\n' \
        'cuda-pathfinder==1.10.2 --hash=sha256:8852df4715c81592b3eda8aa51dc5c1303116507eda5f4e0250305628ae8c8af' \
        'cupy-cuda12x==14.2.0 --hash=sha256:f82141761f2c81905d49387464ae29438887956d99063381c93a1d5d1b7d32e8' \
        'llvmlite==0.50.0 --hash=sha256:d501e5103076b9a14be885d2574dc2f6793171aa54a853d1244e011d476f1399' \
        'numba==0.68.1 --hash=sha256:8b33fee239194b9b6cb9b176f3c2563b94e5882fd846748ad0cf960daeee5406' \
        'numpy==2.5.5 --hash=sha256:704d819265e5d1064d932968e9ee85fff2103ccc78c05b878c06943ba27b8507' \
        > "$requirements" \
    && PIP_CONSTRAINT=/dev/null python3 -m pip wheel -w "$wheels" --no-cache-dir \
        --no-deps --require-hashes -r "$requirements" \
    && rm "$requirements" \
    && printf '%s\n' cupy-cuda12x==14.2.0 numba > "$wheels/wanted.txt" \
    && python3 -m pip install --no-cache-dir --no-index --find-links "$wheels" \
        -r "$wheels/wanted.txt" \
    && rm -r "$wheels"
RUN --mount=type=bind,from=mpi4py,source=/opt/image-gen/staged/mpi4py,target=/opt/image-gen/staged/mpi4py \
    python3 -m pip install --no-cache-dir --no-index /opt/image-gen/staged/mpi4py/*.whl
ENV OMPI_MCA_pml="ucx"

FROM runtime AS test
WORKDIR /opt/image-gen/test
# Every library is there, but for those that the host's driver brings.
RUN { find /opt/gdrcopy /opt/slurm-pmi2 /opt/ucx /opt/openmpi -type f \( -name '*.so*' -o -path '*/bin/*' \) \
        -exec ldd {} + > libraries 2> /dev/null || true; } \
    && awk '/not found/ && !/libcuda[.]|libnvidia/ { print; missing = 1 } END { exit missing }' \
        libraries
RUN python3 -c 'import ssl'
RUN python3 -m pip show -q cupy-cuda12x
RUN echo 'int main() { return 0; }' > main.cc \
    && g++ main.cc \
    && ./a.out
RUN test -f /opt/slurm-pmi2/lib/libpmi2.so.0
RUN ucx_info -d > transports \
    && grep -q 'Transport: self' transports \
    && ls /opt/ucx/lib/ucx/libuct_ib.so.0 /opt/ucx/lib/ucx/libuct_cuda.so.0
RUN mpirun --allow-run-as-root --oversubscribe -n 2 true \
    && ompi_info > components \
    && grep -q 'pml: ucx' components
RUN mpiexec --allow-run-as-root --oversubscribe -n 2 \
        python3 -c 'from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2'
RUN touch /etc/image-gen-tested

FROM runtime
# A builder skips any stage from which the last one takes nothing.
COPY --from=test /etc/image-gen-tested /etc/image-gen-tested
